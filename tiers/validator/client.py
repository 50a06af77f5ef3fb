"""Tier 3: asks an LLM about the spans that Tier 2 doubted. On any failure they stay private."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tiers.base import Finding
from tiers.settings import ValidatorSettings
from tiers.validator.calibration import CALIBRATION, RECHECKED_CASES, Calibration, Case
from tiers.validator.llm import Llm, Unavailable
from tiers.validator.question import MAX_SPAN_CHARS, messages_about

FAILURES_TO_TRIP = 3

State = Literal["off", "calibrating", "calibrated", "failed"]

log = logging.getLogger(__name__)


class Validator:
    def __init__(self, settings: ValidatorSettings, state_dir: Path | None = None) -> None:
        """Each model's calibration is remembered under `state_dir`, if one is given."""
        self.state: State = "calibrating" if settings.is_on else "off"
        self.calibration: Calibration | None = None
        self.cut_off: float | None = None
        """A span is cleared when the model's probability of "private" is under this."""
        self._settings = settings
        self._state_dir = state_dir
        self._llm = Llm(settings)
        self._retry: asyncio.Task[None] | None = None
        self._failures = 0
        self._resting_until = 0.0

    @property
    def calibrated(self) -> bool:
        return self.cut_off is not None

    async def calibrate(self, salt: str) -> bool:
        """Whether the model may clear spans. A server that is not up yet is asked again."""
        if self.state == "calibrating" and not self._retry and not await self._examine(salt):
            self._retry = asyncio.create_task(self._examine_until_answered(salt))
        return self.calibrated

    async def settle(self, text: str, doubts: Sequence[Finding], salt: str) -> Finding | None:
        """The first doubt that stays private. Its tier is 3 only if the model said so."""
        for number, doubt in enumerate(doubts):
            too_much = (
                number >= self._settings.max_doubts or doubt.end - doubt.start > MAX_SPAN_CHARS
            )
            if too_much or (cut_off := self.cut_off) is None or not self._breaker_admits():
                return doubt
            try:
                score = await self.score(text, doubt, salt)
            except Unavailable as error:
                self._note_failure(error)
                return doubt
            self._failures = 0
            if score is None:
                return doubt
            if score >= cut_off:
                return replace(doubt, tier=3)
        return None

    async def score(self, text: str, doubt: Finding, salt: str) -> float | None:
        """The model's probability that the span is private, or None if it said something else."""
        messages = messages_about(text, doubt, self._settings.history_chars)
        return await self._llm.ask(
            messages, salt, bool(self.calibration and self.calibration.thinks)
        )

    async def close(self) -> None:
        self.cut_off = None
        if self._retry:
            self._retry.cancel()
            await asyncio.wait([self._retry])
        await self._llm.close()

    async def _examine(self, salt: str) -> bool:
        """Goes on with the calibration. False if the server did not see it through."""
        try:
            record = self.calibration = self.calibration or await self._begin(salt)
            while not record.is_finished:
                cases = record.next_cases(self._settings.concurrency)
                record.scores += await self._score_cases(cases, salt, record.thinks)
        except Unavailable as error:
            log.info("Tier 3 is not calibrated yet: %s", error)
            return False
        if self._state_dir:
            record.remember(self._state_dir)
        self.cut_off = record.cut_off(self._settings.clear_below)
        self.state = "calibrated" if self.calibrated else "failed"
        if not self.calibrated:
            log.info("Tier 3's model %s failed calibration, so doubt stays private", record.model)
        return True

    async def _begin(self, salt: str) -> Calibration:
        """The remembered record if the model still answers as it did, and otherwise a new one."""
        model = await self._llm.name()
        if self._state_dir and (record := Calibration.recall(self._state_dir, model)):
            cases = CALIBRATION[:RECHECKED_CASES]
            if record.agrees_with(await self._score_cases(cases, salt, record.thinks)):
                return record
        at_once = [await self._ask_case(case, salt, thinks=False) for case in CALIBRATION[:2]]
        return Calibration(model=model, thinks=at_once == [None, None])

    async def _score_cases(self, cases: Sequence[Case], salt: str, thinks: bool) -> list[float]:
        asked = [asyncio.create_task(self._ask_case(case, salt, thinks)) for case in cases]
        try:
            return [1.0 if score is None else score for score in await asyncio.gather(*asked)]
        finally:
            for task in asked:
                task.cancel()

    async def _ask_case(self, case: Case, salt: str, thinks: bool) -> float | None:
        messages = messages_about(case.text, case.doubt, len(case.text))
        return await self._llm.ask(messages, salt, thinks)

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

    def _note_failure(self, error: Unavailable) -> None:
        self._failures += 1
        self._resting_until = time.monotonic() + self._settings.cooldown_seconds
        if self._failures == FAILURES_TO_TRIP:
            log.warning("Tier 3 is paused, and doubt stays private: %s", error)
