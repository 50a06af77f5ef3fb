"""The actors of the three tiers. Each takes whole batches of tasks, and keeps nothing of them."""

import asyncio
import inspect
import os
import pickle
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from configs.yaml_file import FileError
from detector.task_text import TaskText
from scheduler.jobs import Result, Task
from scheduler.settings import SchedulerSettings
from serving_hooks.scope import validator_salt
from serving_hooks.vocabulary import Vocabulary
from tiers.base import Finding
from tiers.cascade import apply_rules, classify
from tiers.classifier.reader import load_classifier
from tiers.findings import find_all, settle_all
from tiers.rules.rule_set import RuleSet
from tiers.validator.client import Validator

_INLINE_BYTES = 90_000
_MAX_VOCABULARIES = 16


class WorkerError(Exception):
    """The message is safe to log."""


@dataclass(frozen=True)
class Setup:
    settings: SchedulerSettings
    salt_secret: bytes
    """For Tier 3's questions."""
    state_dir: Path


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

    def start(self, setup: Setup) -> None:
        self._setup = setup
        self._vocabularies: dict[bytes, Vocabulary] = {}
        self._rule_sets: list[RuleSet] = []

    def load(self, rules: RuleSet) -> None:
        """The set before it is kept, for the batches that come before the switch."""
        others = [kept for kept in self._rule_sets if kept.version != rules.version]
        self._rule_sets = [rules, *others[:1]]
        rules.first_match("")

    async def run(
        self,
        tasks: Sequence[Task],
        vocabularies: Mapping[bytes, Vocabulary] | None = None,
        rules: RuleSet | None = None,
    ) -> list[Result] | None:
        """None if it lacks the tasks' vocabularies or rules. Call again, with those."""
        if vocabularies:
            kept = list(self._vocabularies.items())[-_MAX_VOCABULARIES:]
            self._vocabularies = {**dict(kept), **vocabularies}
        if rules:
            self.load(rules)
        versions = [rules.version for rules in self._rule_sets]
        for task in tasks:
            lacks_rules = task.tier == 1 and task.rules not in versions
            if lacks_rules or task.model.vocabulary not in self._vocabularies:
                return None
        settings = self._setup.settings
        texts = [TaskText(t, self._vocabularies[t.model.vocabulary], settings) for t in tasks]
        return await self._judge(tasks, texts)

    def describe(self) -> dict[str, object]:
        return {"host": socket.gethostname(), "pid": os.getpid()}

    async def _judge(self, tasks: Sequence[Task], texts: Sequence[TaskText]) -> list[Result]:
        raise NotImplementedError


class RuleWorker(Worker):
    def describe(self) -> dict[str, object]:
        return super().describe() | {"rules": next((r.version for r in self._rule_sets), None)}

    async def _judge(self, tasks: Sequence[Task], texts: Sequence[TaskText]) -> list[Result]:
        rules = {rules.version: rules for rules in self._rule_sets}
        return [
            text.after_rules(*apply_rules(rules[task.rules], text.text))
            for task, text in zip(tasks, texts, strict=True)
        ]


class ClassifierWorker(Worker):
    def start(self, setup: Setup) -> None:
        super().start(setup)
        self._classifier = load_classifier(setup.settings.tier2)

    def find_all(self, text: str, rules: RuleSet, low: float) -> list[Finding]:
        return find_all(rules, self._classifier, text, low)

    async def _judge(self, tasks: Sequence[Task], texts: Sequence[TaskText]) -> list[Result]:
        readings = classify(self._classifier, [text.passage for text in texts])
        return list(map(TaskText.after_reading, texts, readings))


class ValidatorWorker(Worker):
    def start(self, setup: Setup) -> None:
        super().start(setup)
        self._validator = Validator(setup.settings.tier3, setup.state_dir)
        # It upholds every doubt until this is done.
        calibration = self._validator.calibrate(validator_salt(setup.salt_secret, ""))
        self._calibration = asyncio.create_task(calibration)

    def describe(self) -> dict[str, object]:
        validator = self._validator
        facts = {"calibrated": validator.calibrated, "tier3": validator.state}
        return super().describe() | facts | {"problem": validator.problem}

    async def settle_all(self, text: str, findings: list[Finding]) -> list[Finding]:
        salt = validator_salt(self._setup.salt_secret, "")
        return await settle_all(self._validator, text, findings, salt)

    async def _judge(self, tasks: Sequence[Task], texts: Sequence[TaskText]) -> list[Result]:
        secret = self._setup.salt_secret
        questions = (
            self._validator.settle(text.text, task.doubts, validator_salt(secret, task.account))
            for task, text in zip(tasks, texts, strict=True)
        )
        return list(map(TaskText.after_settling, texts, await asyncio.gather(*questions)))
