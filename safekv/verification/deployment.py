"""Talks to the deployment under test, and reads how much of each prompt came from its cache."""

import asyncio
import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp

from safekv.errors import UserError
from safekv.verification.probes import Probe

_COUNTER = re.compile(
    r"^vllm:prefix_cache_(queries|hits)(?:_total)?(?:\{.*\})? (\S+)", re.MULTILINE
)
_COUNTER_LAG_SECONDS = 2.0


class ProbeError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Reading:
    milliseconds: float
    prompt_tokens: int
    cached_tokens: int | None
    """None if the engine does not say."""


class Deployment:
    def __init__(self, http: aiohttp.ClientSession, url: str, metrics_url: str | None) -> None:
        self._http = http
        self._url = url.rstrip("/").removesuffix("/v1")
        self._metrics_url = metrics_url
        # Both tenants send it. A gateway that honours a caller's salt then lets one hit the other.
        self._chosen_salt = secrets.token_hex(16)

    async def models(self, key: str) -> list[str]:
        """At least one."""
        with suppress(ProbeError, LookupError, TypeError):
            if listed := (await self._call(key, "/v1/models", None))["data"]:
                return [str(model["id"]) for model in listed]
        raise UserError(f"{self._url} lists no model: check it, or give --model")

    async def send(self, key: str, model: str, probe: Probe, text: str, salt: str = "") -> Reading:
        body = {"model": model, "cache_salt": salt or self._chosen_salt, **probe.body(text)}
        before = await self._counters(self._metrics_url) if self._metrics_url else (0, 0)
        started = time.perf_counter()
        reply = await self._call(key, probe.path, body)
        milliseconds = (time.perf_counter() - started) * 1000
        prompt_tokens, cached_tokens = _read_usage(reply)
        if self._metrics_url:
            cached_tokens = await self._hits_since(self._metrics_url, before, prompt_tokens)
        return Reading(milliseconds, prompt_tokens, cached_tokens)

    async def _call(self, key: str, path: str, body: dict[str, Any] | None) -> Any:
        headers = {"anthropic-version": "2023-06-01"}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        try:
            async with self._http.request(
                "POST" if body else "GET",
                self._url + path,
                json=body,
                headers=headers,
                allow_redirects=False,
            ) as reply:
                if reply.status in (401, 403):
                    raise UserError(f"{self._url} refuses one of the keys (status {reply.status})")
                if reply.status != 200:
                    # Its text may quote the prompt or a salt.
                    raise ProbeError(f"the request failed with status {reply.status}", reply.status)
                return await reply.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UserError(f"no answer from {self._url} ({type(error).__name__})") from None
        except ValueError:
            raise ProbeError("the reply is not JSON") from None

    async def _hits_since(self, url: str, before: tuple[int, int], prompt_tokens: int) -> int:
        deadline = time.monotonic() + _COUNTER_LAG_SECONDS
        while (after := await self._counters(url)) == before and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        if after[0] - before[0] > prompt_tokens:
            raise ProbeError("other traffic moved the engine's counters: try when it is idle")
        return after[1] - before[1]

    async def _counters(self, url: str) -> tuple[int, int]:
        """Tokens looked up, and tokens found."""
        try:
            async with self._http.get(url, allow_redirects=False) as reply:
                found = _COUNTER.findall(await reply.text(errors="replace"))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UserError(f"no answer from {url} ({type(error).__name__})") from None
        if not found:
            raise UserError(f"{url} has no vllm:prefix_cache_hits: give the engine's own /metrics")
        queries, hits = (
            round(sum(float(value) for name, value in found if name == wanted))
            for wanted in ("queries", "hits")
        )
        return queries, hits


def _read_usage(reply: Any) -> tuple[int, int | None]:
    """The prompt's tokens and those that were cached, in the words of any of the three APIs."""
    try:
        usage = reply["usage"]
        total = int(usage["prompt_tokens"] if "prompt_tokens" in usage else usage["input_tokens"])
        if (cached := usage.get("cache_read_input_tokens")) is not None:
            # Anthropic's `input_tokens` leaves out what was read from or written to the cache.
            return total + cached + (usage.get("cache_creation_input_tokens") or 0), cached
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        return total, details.get("cached_tokens")
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ProbeError("the reply does not say how many tokens the prompt had") from None
