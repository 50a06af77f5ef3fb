"""The three tiers' steps. `Cascade` runs them in one process, and the detector on its workers."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from tiers.base import Finding, Passage, Reading, Spans
from tiers.classifier.reader import load_classifier
from tiers.rules.rule_set import RuleSet
from tiers.settings import TierSettings
from tiers.validator.client import Validator

MAX_ALLOWED_SPANS = 256
"""They are held with the prompt. Tier 2 judges any further ones like other text."""


def apply_rules(rules: RuleSet, text: str) -> tuple[Finding | None, Spans]:
    """Tier 1: the first match, and the spans that Tier 2 is to pass over."""
    return rules.first_match(text), rules.allowed_spans(text)[:MAX_ALLOWED_SPANS]


class Reader(Protocol):
    def read(self, passages: Sequence[Passage]) -> list[Reading]: ...


def classify(classifier: Reader, passages: Sequence[Passage]) -> list[Reading]:
    """Tier 2. Only the doubts before a passage's `stop` are left for Tier 3."""
    return [
        Reading(reading.private, tuple(one for one in reading.doubts if one.start < passage.stop))
        for passage, reading in zip(passages, classifier.read(passages), strict=True)
    ]


def earliest(*findings: Finding | None) -> Finding | None:
    return min(filter(None, findings), key=lambda finding: finding.start, default=None)


@dataclass(frozen=True, slots=True)
class Verdict:
    finding: Finding | None
    """Where sharing stops. None if the whole text may be shared."""
    in_doubt: bool = False
    """The finding is a doubt of Tier 2 that nothing settled."""

    @property
    def reason(self) -> str | None:
        if self.finding is None:
            return None
        return f"doubt:{self.finding.reason}" if self.in_doubt else self.finding.reason


class Cascade:
    """Use it with `async with`, which calibrates Tier 3 and closes its connections."""

    def __init__(
        self, settings: TierSettings, state_dir: Path | None = None, salt: str = ""
    ) -> None:
        """Tier 3 remembers its calibration under `state_dir`, and asks under `salt`. A hooked
        engine counts the questions as a tenant's traffic, unless that is a `validator_salt`."""
        self.rules = RuleSet.load(settings.tier1)
        self.classifier = load_classifier(settings.tier2)
        self.validator = Validator(settings.tier3, state_dir)
        self._low = settings.tier2.low
        self.salt = salt or secrets.token_hex(16)

    async def __aenter__(self) -> Self:
        await self.validator.calibrate(self.salt)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.validator.close()

    async def judge(self, texts: Sequence[str], low: float | None = None) -> list[Verdict]:
        """`low` stands in for the setting of that name."""
        scans = [apply_rules(self.rules, text) for text in texts]
        passages = [
            Passage(text, 0, match.start if match else len(text), low or self._low, allowed)
            for text, (match, allowed) in zip(texts, scans, strict=True)
        ]
        readings = classify(self.classifier, passages)
        matches = [match for match, _ in scans]
        return await asyncio.gather(*map(self._conclude, texts, matches, readings))

    async def _conclude(self, text: str, match: Finding | None, reading: Reading) -> Verdict:
        if upheld := await self.validator.settle(text, reading.doubts, self.salt):
            return Verdict(upheld, in_doubt=upheld.tier == 2)
        return Verdict(earliest(match, reading.private))
