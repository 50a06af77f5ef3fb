"""What the tiers take and return.

Cache keys are chained, so nothing after the first sensitive character can be shared. Every tier
therefore answers one question: where is that character? Offsets count Python characters.
"""

from dataclasses import dataclass

Spans = tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Finding:
    """The span `text[start:end]` stays private, and so does all that follows it."""

    start: int
    end: int
    tier: int
    reason: str
    """A rule's id or a label. It reaches logs and metrics, so it never quotes the text."""


@dataclass(frozen=True, slots=True)
class Passage:
    """One text for Tier 2, and the part of it whose verdict is wanted.

    `start` and `stop` only save work. Windows stand at places fixed by the text before them, so a
    span that begins in `text[start:stop]` is found, or not, whatever the two are.
    """

    text: str
    start: int
    """`text[:start]` is promoted already: windows that lie wholly inside it are skipped."""
    stop: int
    """Every window that could place a span before this offset is read, to its own end."""
    low: float
    """Scores under this are clear. It follows the load, so it travels with the text."""
    allowed: Spans = ()
    """Spans that the operator calls public, from `RuleSet.allowed_spans`. They are not flagged."""


@dataclass(frozen=True, slots=True)
class Reading:
    """Tier 2's answer for one passage."""

    private: Finding | None
    """The first span that scored above `high`. No later tier overrules it."""
    doubts: tuple[Finding, ...]
    """Spans before it, in order, that scored between `low` and `high`."""
