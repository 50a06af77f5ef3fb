"""Tier 1: patterns, checksums and keywords. A match is final; no match is no clearance."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Self

from configs.yaml_file import FileError, YamlFile
from tiers.base import Finding
from tiers.normalise import normalise
from tiers.rules.matchers import Keywords, Pattern, Span
from tiers.rules.prefilter import Prefilter
from tiers.rules.rule_file import Rule, RuleFile, build_rules
from tiers.settings import RuleSettings

TIMEOUT_SECONDS = 1.0
"""For one rule on one text, and as much again for every `TIMEOUT_CHARS` of it."""
TIMEOUT_CHARS = 250_000
SHIPPED = sorted(Path(str(files("configs") / "rules")).glob("*.yaml"))


@dataclass(frozen=True)
class RuleSet:
    """Holds no path, so it can be sent to a machine that lacks the files."""

    version: str
    """Changes whenever a rule, a keyword or an allowed value does."""
    _rules: "_Rules"
    _allowed: "_Rules"

    @classmethod
    def load(cls, settings: RuleSettings) -> Self:
        rules, allowed = map(dict, _shipped()) if settings.defaults else ({}, {})
        for path in settings.files:
            _add_file(path, rules, allowed, vet=True)
        return cls._of(_Rules(tuple(rules.values())), _Rules(tuple(allowed.values())))

    def allowing(self, values: Sequence[str]) -> Self:
        """These rules, with one more list of allowed keywords."""
        more = Rule("allowed values", Keywords.of(values))
        return self._of(self._rules, _Rules((*self._allowed.rules, more))) if values else self

    @classmethod
    def _of(cls, *parts: "_Rules") -> Self:
        content = repr([[rule.fingerprint for rule in part.rules] for part in parts])
        return cls(hashlib.sha256(content.encode()).hexdigest()[:16], *parts)

    def first_match(self, text: str) -> Finding | None:
        """The match that starts first. A rule that times out makes the whole text private."""
        plain = normalise(text)
        first: tuple[Span, Rule] | None = None
        allowed = None
        for rule in self._rules.that_may_match(plain.text):
            try:
                for span in rule.matcher.spans(plain.text, _time_limit(text)):
                    if first and span[0] >= first[0][0]:
                        break
                    allowed = self._allowed_in(plain.text) if allowed is None else allowed
                    if not _covers(allowed, span):
                        first = span, rule
                        break
            except TimeoutError:
                return Finding(0, len(text), 1, f"{rule.id}:timeout")
        return first and Finding(*plain.original_span(*first[0]), 1, first[1].id)

    def matches(self, text: str) -> list[Finding]:
        """Every match, rule by rule. They may overlap."""
        plain, found = normalise(text), list[Finding]()
        allowed = self._allowed_in(plain.text)
        for rule in self._rules.that_may_match(plain.text):
            try:
                spans = rule.matcher.spans(plain.text, _time_limit(text))
                flagged = (plain.original_span(*one) for one in spans if not _covers(allowed, one))
                found += (Finding(*span, 1, rule.id) for span in flagged)
            except TimeoutError:
                return [Finding(0, len(text), 1, f"{rule.id}:timeout")]
        return found

    def allowed_spans(self, text: str) -> tuple[Span, ...]:
        """Where the allow-lists match, in order and apart, for `Passage.allowed`."""
        plain = normalise(text)
        return tuple(plain.original_span(*span) for span in self._allowed_in(plain.text))

    def _allowed_in(self, text: str) -> list[Span]:
        found: list[Span] = []
        for rule in self._allowed.that_may_match(text):
            with suppress(TimeoutError):  # What it did not reach is not allowed.
                found += rule.matcher.spans(text, _time_limit(text))
        merged: list[Span] = []
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                start, last_end = merged.pop()
                end = max(end, last_end)
            merged.append((start, end))
        return merged


def source_files(settings: RuleSettings) -> list[Path]:
    """The operator's rule files and their keyword lists. A broken file still lists itself."""
    paths = []
    for path in settings.files:
        paths.append(path)
        with suppress(FileError):
            content = YamlFile.read(path).validate(RuleFile)
            paths += filter(None, (one.keywords_file for one in content.rules + content.allow))
    return list(dict.fromkeys(paths))


@dataclass(frozen=True)
class _Rules:
    rules: tuple[Rule, ...]

    def that_may_match(self, text: str) -> list[Rule]:
        return [self.rules[number] for number in self._prefilter.candidates(text)]

    @cached_property
    def _prefilter(self) -> Prefilter:
        matchers = (rule.matcher for rule in self.rules)
        patterns = (one.compiled.pattern if isinstance(one, Pattern) else None for one in matchers)
        return _prefilter(tuple(patterns))

    def __reduce__(self) -> tuple[type[Self], tuple[tuple[Rule, ...]]]:
        return type(self), (self.rules,)


# RE2 builds its automaton as texts arrive, so one is kept across reloads that change no pattern.
_prefilter = lru_cache(maxsize=6)(Prefilter)


def _time_limit(text: str) -> float:
    return TIMEOUT_SECONDS * (1 + len(text) / TIMEOUT_CHARS)


def _covers(spans: Sequence[Span], span: Span) -> bool:
    position = bisect_right(spans, span[0], key=lambda one: one[0])
    return position > 0 and span[1] <= spans[position - 1][1]


@cache
def _shipped() -> tuple[dict[str, Rule], dict[str, Rule]]:
    """The test suite vets these, so that loading need not."""
    rules: dict[str, Rule] = {}
    allowed: dict[str, Rule] = {}
    for path in SHIPPED:
        _add_file(path, rules, allowed, vet=False)
    return rules, allowed


def _add_file(path: Path, rules: dict[str, Rule], allowed: dict[str, Rule], vet: bool) -> None:
    file = YamlFile.read(path)
    content = file.validate(RuleFile)
    for position, rule_id in enumerate(content.disable):
        if not (rules.pop(rule_id, None) or allowed.pop(rule_id, None)):
            raise file.error(("disable", position), "no earlier rule has this id")
    for section, entries, known in (
        ("rules", content.rules, rules),
        ("allow", content.allow, allowed),
    ):
        for position, rule in enumerate(build_rules(file, section, entries, vet)):
            if rule.id in rules or rule.id in allowed:
                raise file.error((section, position, "id"), "another rule has this id")
            known[rule.id] = rule
