"""Asks an OpenAI-compatible server about a span, and reads how likely it finds a private kind."""

import asyncio
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import aiohttp

from tiers.settings import ValidatorSettings
from tiers.validator.question import KINDS, PRIVATE_KINDS

MAX_REPLY_BYTES = 2**20
REPLY_BYTES_PER_TOKEN = 2**12
MIN_ANSWER_MASS = 0.5
"""With less probability than this on all kinds together, the model has not answered."""

# Chat templates name this switch in either way, and ignore the name that they do not know.
_WITHOUT_THINKING = {"enable_thinking": False, "thinking": False}
# What a model writes last before its answer.
_END_OF_THOUGHT = re.compile(
    r"""  </ (?:\w+:)? think [^<>\s]{0,40} >                      # Most; Hy3 adds a suffix
        | \[/THINK]                                             # Mistral
        | <channel\|>                                           # Gemma 4
        | <\|channel\|>final<\|message\|>                       # gpt-oss
        | <\|(?: close\|>think | open\|>response )<\|sep\|>      # Kimi K3
        | <\|eom\|> (?: .{0,60}? <\|message\|> )?               # Muse, and its next header
    """,
    re.VERBOSE | re.DOTALL,
)


class Unavailable(Exception):
    """The server gave no reply. The message is safe to log."""


class _BadRequest(Unavailable):
    pass


class Llm:
    def __init__(self, settings: ValidatorSettings) -> None:
        self._settings = settings
        self._model = settings.model
        self._template_options: dict[str, Any] = {"chat_template_kwargs": _WITHOUT_THINKING}
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._session: aiohttp.ClientSession | None = None

    async def name(self) -> str:
        if self._model is None:
            listing = await self._call("models")
            try:
                self._model = str(listing["data"][0]["id"])
            except (LookupError, TypeError):
                raise Unavailable("it lists no model") from None
        return self._model

    async def ask(self, messages: list[dict[str, str]], salt: str, thinks: bool) -> float | None:
        """None if the model said something else. `thinks` leaves it room to think first."""
        question = {
            "model": await self.name(),
            "messages": messages,
            "max_tokens": self._settings.max_thinking_tokens if thinks else 1,
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": 20,
            "cache_salt": salt,
        }
        try:
            reply = await self._call("chat/completions", question | self._template_options)
        except _BadRequest:
            # vLLM refuses template options for a Mistral tokenizer. They are given up only if that
            # helps, as a question that is too long gets the same status.
            reply = await self._call("chat/completions", question)
            self._template_options = {}
        try:
            choice = reply["choices"][0]
            # A thought that was cut short may hold a kind that is not the answer.
            if thinks and choice["finish_reason"] != "stop":
                return None
            return _probability_of_private(_answer(choice["logprobs"]["content"])["top_logprobs"])
        except (LookupError, TypeError, AttributeError, OverflowError):
            return None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        try:
            async with asyncio.timeout(self._settings.timeout_seconds), self._slots:
                return json.loads(await self._fetch(route, body))
        except (aiohttp.ClientError, OSError, ValueError, RecursionError) as error:
            # The type alone: a server's own words may quote the prompt.
            raise Unavailable(type(error).__name__) from None

    async def _fetch(self, route: str, body: dict[str, Any] | None) -> bytearray:
        if self._session is None:
            key = self._settings.api_key
            headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else None
            self._session = aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout())
        method, url = "POST" if body else "GET", f"{self._settings.url}/{route}"
        limit = MAX_REPLY_BYTES + REPLY_BYTES_PER_TOKEN * (body["max_tokens"] if body else 0)
        async with self._session.request(method, url, json=body, allow_redirects=False) as reply:
            if reply.status != 200:
                failure = _BadRequest if reply.status == 400 else Unavailable
                raise failure(f"HTTP status {reply.status}")
            raw = bytearray()
            async for chunk in reply.content.iter_any():
                raw += chunk
                if len(raw) > limit:
                    raise Unavailable("an oversized reply")
            return raw


def _answer(tokens: Sequence[Any]) -> Any:
    """The first token with a letter in it, after the last end of a thought."""
    text = "".join(token.get("token", "") for token in tokens)
    start = max((match.end() for match in _END_OF_THOUGHT.finditer(text)), default=0)
    offset = 0
    for token in tokens:
        if offset >= start and _word(token.get("token", "")):
            return token
        offset += len(token.get("token", ""))
    return tokens[-1]


def _word(token: str) -> str:
    return token.strip(" \n▁ĠĊ*").lower()


def _probability_of_private(likeliest: Sequence[Any]) -> float | None:
    mass = dict.fromkeys(KINDS, 0.0)
    for entry in likeliest:
        if (word := _word(entry["token"])) in mass:
            mass[word] += math.exp(entry["logprob"])
    private, total = sum(mass[kind] for kind in PRIVATE_KINDS), sum(mass.values())
    return private / total if MIN_ANSWER_MASS <= total <= 1.05 else None
