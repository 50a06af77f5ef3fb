"""The three tiers in one process. The detector runs the same steps on separate actors."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tiers.base import Finding, Passage, Reading
from tiers.classifier.reader import load_classifier
from tiers.rules.rule_set import RuleSet
from tiers.settings import TierSettings
from tiers.validator.client import Validator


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

    def __init__(self, settings: TierSettings) -> None:
        self.rules = RuleSet.load(settings.tier1)
        self.classifier = load_classifier(settings.tier2)
        self.validator = Validator(settings.tier3)
        self._low = settings.tier2.low
        # To a hooked engine this is a foreign salt, which neither lends nor borrows.
        self._salt = secrets.token_hex(16)

    async def __aenter__(self) -> Self:
        await self.validator.calibrate(self._salt)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.validator.close()

    async def judge(self, texts: Sequence[str], low: float | None = None) -> list[Verdict]:
        """`low` stands in for the setting of that name."""
        matches = [self.rules.first_match(text) for text in texts]
        passages = [
            Passage(
                text,
                0,
                match.start if match else len(text),
                low or self._low,
                self.rules.allowed_spans(text),
            )
            for text, match in zip(texts, matches, strict=True)
        ]
        readings = self.classifier.read(passages)
        return await asyncio.gather(*map(self._conclude, texts, matches, readings))

    async def _conclude(self, text: str, match: Finding | None, reading: Reading) -> Verdict:
        certain = min(filter(None, (match, reading.private)), key=lambda f: f.start, default=None)
        doubts = [doubt for doubt in reading.doubts if not certain or doubt.start < certain.start]
        if upheld := await self.validator.settle(text, doubts, self._salt):
            return Verdict(upheld, in_doubt=upheld.tier == 2)
        return Verdict(certain)
