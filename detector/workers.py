"""The actors of the three tiers. Each takes whole batches, and keeps nothing of them."""

import asyncio
import inspect
import os
import pickle
import socket
from collections.abc import Sequence
from typing import Any

from configs.yaml_file import FileError
from detector.case import Spans
from tiers.base import Finding, Passage, Reading
from tiers.classifier.reader import load_classifier
from tiers.rules.rule_set import RuleSet
from tiers.settings import TierSettings
from tiers.validator.client import Validator

MAX_SPARED = 256
"""They are held with the prompt. Tier 2 judges any further ones like other text."""
_INLINE_BYTES = 90_000


class WorkerError(Exception):
    """The message is safe to log."""


def pack_call(method: str, *arguments: object) -> list[bytes]:
    """Ray puts an argument over 100 kB in its object store, which may spill to disk."""
    call = pickle.dumps((method, arguments))
    return [call[start : start + _INLINE_BYTES] for start in range(0, len(call), _INLINE_BYTES)]


class Worker:
    async def call(self, *parts: bytes) -> Any:
        """Failures are returned. Ray would log one that was raised, and it may quote a prompt."""
        try:
            method, arguments = pickle.loads(b"".join(parts))
            result = getattr(self, method)(*arguments)
            return await result if inspect.isawaitable(result) else result
        except FileError as error:
            return WorkerError(str(error))
        except Exception as error:
            return WorkerError(type(error).__name__)

    def describe(self) -> dict[str, object]:
        return {"host": socket.gethostname(), "pid": os.getpid()}


class RuleWorker(Worker):
    def start(self, settings: TierSettings, salt: str) -> None:
        self._rule_sets: list[RuleSet] = []

    def load(self, rules: RuleSet) -> None:
        """The set before it is kept, for the batches that come before the switch."""
        others = [kept for kept in self._rule_sets if kept.version != rules.version]
        self._rule_sets = [rules, *others[:1]]
        rules.first_match("")

    def scan(self, version: str, texts: Sequence[str]) -> list[tuple[Finding | None, Spans]] | None:
        """Each text's first match and allowed spans. None if it lacks that version of the rules."""
        for rules in self._rule_sets:
            if rules.version == version:
                return [
                    (rules.first_match(text), rules.allowed_spans(text)[:MAX_SPARED])
                    for text in texts
                ]
        return None

    def describe(self) -> dict[str, object]:
        return super().describe() | {"rules": next((r.version for r in self._rule_sets), None)}


class ClassifierWorker(Worker):
    def start(self, settings: TierSettings, salt: str) -> None:
        self._classifier = load_classifier(settings.tier2)

    def read(self, passages: Sequence[Passage]) -> list[Reading]:
        return self._classifier.read(passages)


class ValidatorWorker(Worker):
    async def start(self, settings: TierSettings, salt: str) -> None:
        self._validator = Validator(settings.tier3)
        await self._validator.calibrate(salt)

    async def settle(
        self, questions: Sequence[tuple[str, Sequence[Finding], str]]
    ) -> list[Finding | None]:
        return await asyncio.gather(*(self._validator.settle(*asked) for asked in questions))

    def describe(self) -> dict[str, object]:
        return super().describe() | {"calibrated": self._validator.calibrated}
