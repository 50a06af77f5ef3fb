"""Tier 3: asks an LLM about the spans that Tier 2 doubted. On any failure they stay private."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import aiohttp

from tiers.base import Finding
from tiers.settings import ValidatorSettings
from tiers.validator.question import CALIBRATION, MAX_SPAN_CHARS, messages_about

FAILURES_TO_TRIP = 3
MAX_REPLY_BYTES = 2**20
MIN_ANSWER_MASS = 0.5
"""With less probability than this on "yes" and "no" together, the model has not answered."""

log = logging.getLogger(__name__)


class _Unavailable(Exception):
    """The server gave no reply. The message is safe to log."""


class Validator:
    def __init__(self, settings: ValidatorSettings) -> None:
        self.calibrated = False
        self._settings = settings
        self._model = settings.model
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._session: aiohttp.ClientSession | None = None
        self._retry: asyncio.Task[None] | None = None
        self._failures = 0
        self._resting_until = 0.0

    async def calibrate(self, salt: str) -> bool:
        """Whether the model may clear spans. A server that is not up yet is asked again."""
        if not (self._settings.enabled and self._settings.url):
            return False
        if not await self._examine(salt) and (self._retry is None or self._retry.done()):
            self._retry = asyncio.create_task(self._examine_until_answered(salt))
        return self.calibrated

    async def settle(self, text: str, doubts: Sequence[Finding], salt: str) -> Finding | None:
        """The first doubt that stays private. Its tier is 3 only if the model said so."""
        for number, doubt in enumerate(doubts):
            too_much = (
                number >= self._settings.max_doubts or doubt.end - doubt.start > MAX_SPAN_CHARS
            )
            if too_much or not self.calibrated or not self._breaker_admits():
                return doubt
            try:
                is_private = await self._is_private(text, doubt, salt)
            except _Unavailable as error:
                self._note_failure(error)
                return doubt
            self._failures = 0
            if is_private is None:
                return doubt
            if is_private:
                return replace(doubt, tier=3)
        return None

    async def close(self) -> None:
        self.calibrated = False
        if self._retry:
            self._retry.cancel()
            await asyncio.wait([self._retry])
        if self._session:
            await self._session.close()

    async def _examine(self, salt: str) -> bool:
        """Runs the calibration. False if the server did not see it through."""
        for number, case in enumerate(CALIBRATION, 1):
            try:
                is_private = await self._is_private(case.text, case.doubt, salt)
            except _Unavailable as error:
                log.info("Tier 3 is not calibrated yet: %s", error)
                return False
            if is_private != case.is_private:
                log.info("Tier 3 failed calibration question %d, so doubt stays private", number)
                self.calibrated = False
                return True
        self.calibrated = True
        return True

    async def _examine_until_answered(self, salt: str) -> None:
        answered = False
        while not answered:
            await asyncio.sleep(self._settings.cooldown_seconds)
            answered = await self._examine(salt)

    def _breaker_admits(self) -> bool:
        """After repeated failures, one question in each cool-down tests the server."""
        if self._failures < FAILURES_TO_TRIP:
            return True
        if time.monotonic() < self._resting_until:
            return False
        self._resting_until = time.monotonic() + self._settings.cooldown_seconds
        return True

    def _note_failure(self, error: _Unavailable) -> None:
        self._failures += 1
        self._resting_until = time.monotonic() + self._settings.cooldown_seconds
        if self._failures == FAILURES_TO_TRIP:
            log.warning("Tier 3 is paused, and doubt stays private: %s", error)

    async def _is_private(self, text: str, doubt: Finding, salt: str) -> bool | None:
        score = await self.score(text, doubt, salt)
        return None if score is None else score >= self._settings.clear_below

    async def score(self, text: str, doubt: Finding, salt: str) -> float | None:
        """The model's probability that the span is private, or None if it said something else."""
        question = {
            "messages": messages_about(text, doubt, self._settings.history_chars),
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": 10,
            "cache_salt": salt,
        }
        try:
            async with asyncio.timeout(self._settings.timeout_seconds), self._slots:
                self._model = self._model or (await self._call("models"))["data"][0]["id"]
                reply = await self._call("chat/completions", {"model": self._model, **question})
        except (aiohttp.ClientError, OSError, LookupError, TypeError, ValueError) as error:
            # The type alone: a server's own words may quote the prompt.
            raise _Unavailable(type(error).__name__) from None
        return _probability_of_yes(reply)

    async def _call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        if self._session is None:
            key = self._settings.api_key
            headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else None
            self._session = aiohttp.ClientSession(headers=headers)
        method, url = "POST" if body else "GET", f"{self._settings.url}/{route}"
        async with self._session.request(method, url, json=body, allow_redirects=False) as reply:
            if reply.status != 200:
                raise _Unavailable(f"HTTP status {reply.status}")
            raw = bytearray()
            async for chunk in reply.content.iter_any():
                raw += chunk
                if len(raw) > MAX_REPLY_BYTES:
                    raise _Unavailable("an oversized reply")
        try:
            return json.loads(raw)
        except (ValueError, RecursionError):
            raise _Unavailable("a reply that is not JSON") from None


def _probability_of_yes(reply: Any) -> float | None:
    mass = {"yes": 0.0, "no": 0.0}
    try:
        for entry in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]:
            if (word := entry["token"].strip(" \n▁Ġ").lower()) in mass:
                mass[word] += math.exp(entry["logprob"])
    except (LookupError, TypeError, AttributeError, OverflowError):
        return None
    total = mass["yes"] + mass["no"]
    return mass["yes"] / total if MIN_ANSWER_MASS <= total <= 1.05 else None
