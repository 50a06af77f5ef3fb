"""All that the tiers flag in one text, for an operator. The cascade itself stops at the first."""

from collections.abc import Iterable
from dataclasses import replace

from tiers.base import Finding, Passage
from tiers.cascade import MAX_ALLOWED_SPANS, Reader
from tiers.rules.matchers import splits_word
from tiers.rules.rule_set import RuleSet
from tiers.validator.client import Validator

MAX_FINDINGS = 100
_DOUBT = "doubt:"


def find_all(rules: RuleSet, classifier: Reader, text: str, low: float) -> list[Finding]:
    """The first `MAX_FINDINGS` spans that Tiers 1 and 2 flag, in order and apart.

    Each is found as it would be once the others were allowed. The reason of a doubt starts with
    `doubt:`.
    """
    found = _apart(_as_value(text, match) for match in rules.matches(text))[:MAX_FINDINGS]
    allowed = [Finding(*span, 1, "") for span in rules.allowed_spans(text)[:MAX_ALLOWED_SPANS]]
    start, stop = 0, found[-1].start if len(found) == MAX_FINDINGS else len(text)
    for _ in range(MAX_FINDINGS):
        passed = tuple((one.start, one.end) for one in _apart([*allowed, *found]))
        [reading] = classifier.read([Passage(text, start, stop, low, passed)])
        new = [replace(one, reason=_DOUBT + one.reason) for one in reading.doubts]
        new += filter(None, [reading.private])
        found = _apart([*found, *(_as_value(text, one) for one in new)])
        if reading.private is None:
            break
        start = reading.private.start
    return found[:MAX_FINDINGS]


async def settle_all(
    validator: Validator, text: str, findings: Iterable[Finding], salt: str
) -> list[Finding]:
    """These findings, less the doubts that Tier 3 clears."""
    left = []
    for one in findings:
        label = one.reason.removeprefix(_DOUBT)
        if label == one.reason:
            left.append(one)
        elif upheld := await validator.settle(text, [one], salt):
            left.append(replace(upheld, reason=label) if upheld.tier == 3 else one)
    return left


def _as_value(text: str, finding: Finding) -> Finding:
    """Without the spaces around it and in whole words, which is how an allowed value matches."""
    span = text[finding.start : finding.end]
    if not span.strip():
        return finding
    start = finding.end - len(span.lstrip())
    end = start + len(span.strip())
    while splits_word(text, start):
        start -= 1
    while splits_word(text, end):
        end += 1
    return replace(finding, start=start, end=end)


def _apart(findings: Iterable[Finding]) -> list[Finding]:
    """In order. Those that overlap are joined, under the reason of the lowest tier."""
    joined: list[Finding] = []
    for one in sorted(findings, key=lambda one: one.start):
        if joined and one.start < joined[-1].end:
            last = joined.pop()
            surest = min(last, one, key=lambda one: (one.tier, one.reason.startswith(_DOUBT)))
            one = replace(surest, start=last.start, end=max(last.end, one.end))
        joined.append(one)
    return joined
