"""Tier 1: patterns and checksums over normalised text. A match is final; none is no clearance."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import regex
from pydantic import Field, field_validator

from tiers.base import Finding
from tiers.checks import CHECKS
from tiers.normalise import normalise
from tiers.settings import RuleSettings, Section
from tiers.yaml_file import YamlFile

TIMEOUT_SECONDS = 1.0


class Rule(Section):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
    pattern: str
    """Letter case is ignored. A group named `value` marks the private part of the match."""
    check: str | None = None

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            compiled = regex.compile(pattern)
        except regex.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        if compiled.match(""):
            raise ValueError("matches empty text, so nothing could ever be shared")
        return pattern

    @field_validator("check")
    @classmethod
    def _is_known(cls, check: str) -> str:
        if check.lower() not in CHECKS:
            raise ValueError(f"should be one of {', '.join(CHECKS)}")
        return check.lower()


class RuleFile(Section):
    version: Annotated[int, Field(ge=1, le=1)]
    rules: tuple[Rule, ...] = ()


@dataclass(frozen=True)
class RuleSet:
    """Holds no path, so it can be sent to a machine that lacks the files."""

    version: str
    """Changes whenever a rule does."""
    _rules: Sequence[tuple[Rule, "regex.Pattern[str]"]]

    @classmethod
    def load(cls, settings: RuleSettings) -> "RuleSet":
        shipped = sorted(Path(str(files("safekv_configs") / "rules")).glob("*.yaml"))
        rules: dict[str, Rule] = {}
        for path in (*(shipped if settings.defaults else ()), *settings.files):
            file = YamlFile.read(path)
            for position, rule in enumerate(file.validate(RuleFile).rules):
                if rules.setdefault(rule.id, rule) is not rule:
                    raise file.error(("rules", position, "id"), "another rule has this id")
        content = "\n".join(rule.model_dump_json() for rule in rules.values())
        compiled = [(rule, regex.compile(rule.pattern, regex.I)) for rule in rules.values()]
        return cls(hashlib.sha256(content.encode()).hexdigest()[:16], compiled)

    def first_match(self, text: str) -> Finding | None:
        """The match that starts first. A rule that times out makes the whole text private."""
        plain = normalise(text)
        found = []
        for rule, pattern in self._rules:
            try:
                for match in pattern.finditer(plain.text, overlapped=True, timeout=TIMEOUT_SECONDS):
                    group = "value" if match.groupdict().get("value") else 0
                    if rule.check is None or CHECKS[rule.check](match[group]):
                        found.append(Finding(*plain.original_span(*match.span(group)), 1, rule.id))
                        break
            except TimeoutError:
                return Finding(0, len(text), 1, f"{rule.id}:timeout")
        return min(found, key=lambda finding: finding.start, default=None)
