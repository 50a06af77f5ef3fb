"""Time to first token of one completion, from an OpenAI-compatible engine or gateway."""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

import aiohttp

from safekv.bench.vllm.server import VllmServer
from safekv.errors import UserError

_TIMEOUT = aiohttp.ClientTimeout(total=900)
_METRICS_SECONDS = 30


@dataclass(frozen=True)
class Sample:
    seconds: float
    prompt_tokens: int
    cached_tokens: int
    was_alone: bool = True
    """False if the engine's counters show that it served another request meanwhile."""


async def at_client(
    url: str,
    model: str,
    prompt: str | Sequence[int],
    *,
    salt: str | None = None,
    key: str | None = None,
) -> Sample:
    """Give an engine the `salt`, or a gateway the tenant's `key`. The URL has no /v1."""
    body = {
        "model": model,
        "prompt": prompt,
        "max_tokens": 1,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
        **({"cache_salt": salt} if salt else {}),
    }
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    started_at, seconds, usage = time.perf_counter(), None, None
    async with aiohttp.request(
        "POST", f"{url}/v1/completions", json=body, headers=headers, timeout=_TIMEOUT
    ) as reply:
        if reply.status != 200:
            raise UserError(f"{url} answered {reply.status}: {await reply.text()}")
        async for line in reply.content:
            if line.startswith(b"data: {"):
                chunk = json.loads(line.removeprefix(b"data: "))
                if chunk.get("choices") and seconds is None:
                    seconds = time.perf_counter() - started_at
                usage = chunk.get("usage") or usage
    if seconds is None or usage is None:
        raise UserError(f"the reply from {url} ended without a token or without its counts")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return Sample(seconds, usage["prompt_tokens"], cached)


async def in_vllm(server: VllmServer, prompt: str | Sequence[int], salt: str) -> Sample:
    """From vLLM's own counters, so that neither the client nor the network is in the figure."""
    before = await asyncio.to_thread(server.counters)
    await at_client(server.url, server.model, prompt, salt=salt)
    async with asyncio.timeout(_METRICS_SECONDS):
        # The reply can come before the counters have moved.
        while not (moved := await asyncio.to_thread(server.counters) - before).first_tokens:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    was_alone = moved.first_tokens == 1
    return Sample(moved.first_token_seconds, moved.prompt_tokens, moved.cached_tokens, was_alone)
