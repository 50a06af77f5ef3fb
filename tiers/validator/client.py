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
from tiers.validator.question import MAX_SPAN_CHARS, Excerpt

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
        self.problem: str | None = None
        """Why Tier 3 is on and clears nothing, in words for the operator. It quotes no text."""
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
                excerpt = Excerpt.around(text, doubt, self._settings.history_chars)
                score = await self._score(excerpt, salt, self._thinks, cut_off)
            except Unavailable as error:
                self._note_failure(error)
                return doubt
            self._failures, self.problem = 0, None
            if score is None:
                return doubt
            if score >= cut_off:
                return replace(doubt, tier=3)
        return None

    async def close(self) -> None:
        self.cut_off = None
        if self._retry:
            self._retry.cancel()
            await asyncio.wait([self._retry])
        await self._llm.close()

    @property
    def _thinks(self) -> bool:
        return bool(self.calibration and self.calibration.thinks)

    async def _score(
        self, excerpt: Excerpt, salt: str, thinks: bool, control_below: float = 0.5
    ) -> float | None:
        """The model's probability that the span is private. None if it gave no answer, or if its
        answer was low enough to clear the span and it does not call the control private."""
        score = await self._llm.ask(excerpt.messages(), salt, thinks)
        if score is None or score >= control_below:
            return score
        control = await self._llm.ask(excerpt.control().messages(), salt, thinks)
        return score if control is not None and control >= 0.5 else None

    async def _examine(self, salt: str) -> bool:
        """Goes on with the calibration. False if the server did not see it through."""
        try:
            record = self.calibration = self.calibration or await self._begin(salt)
            while not record.is_finished:
                cases = record.next_cases(self._settings.concurrency)
                record.scores += await self._score_cases(cases, salt, record.thinks)
        except Unavailable as error:
            self.problem = f"its server has not answered the calibration: {error}"
            log.info("Tier 3 is not calibrated yet: %s", error)
            return False
        if self._state_dir:
            record.remember(self._state_dir)
        self.cut_off = record.cut_off(self._settings.clear_below)
        self.state = "calibrated" if self.calibrated else "failed"
        self.problem = None
        if not self.calibrated:
            self.problem = f"{record.model} failed the calibration: {record.failure()}"
            log.info("Doubt stays private, as Tier 3's model %s", self.problem)
        return True

    async def _begin(self, salt: str) -> Calibration:
        """The remembered record if the model still answers as it did, and otherwise a new one."""
        model = await self._llm.name()
        if self._state_dir and (record := Calibration.recall(self._state_dir, model)):
            cases = CALIBRATION[:RECHECKED_CASES]
            if record.agrees_with(await self._score_cases(cases, salt, record.thinks)):
                return record
        questions = (case.excerpt.messages() for case in CALIBRATION[:2])
        at_once = [await self._llm.ask(question, salt, thinks=False) for question in questions]
        return Calibration(model=model, thinks=at_once == [None, None])

    async def _score_cases(self, cases: Sequence[Case], salt: str, thinks: bool) -> list[float]:
        asked = [asyncio.create_task(self._score(case.excerpt, salt, thinks)) for case in cases]
        try:
            return [1.0 if score is None else score for score in await asyncio.gather(*asked)]
        finally:
            for task in asked:
                task.cancel()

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
            self.problem = f"paused, as its server keeps failing: {error}"
            log.warning("Tier 3 is paused, and doubt stays private: %s", error)
