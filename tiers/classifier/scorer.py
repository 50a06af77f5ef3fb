"""What the classifier asks of a model."""

from collections.abc import Iterator, Sequence, Sized
from typing import NamedTuple, Protocol, TypeVar

EDGE_SHARE = 0.25
"""Next to a flagged token, this share of `low` is enough to belong to its span."""

Encoded = TypeVar("Encoded")


class Mark(NamedTuple):
    """A stretch of text, and the probability that it is private."""

    start: int
    end: int
    score: float
    label: str


class Scorer(Protocol[Encoded]):
    def encode(self, text: str) -> Encoded | None:
        """None if the model cannot read all of this at once. It must never truncate."""

    def score(self, texts: Sequence[Encoded], lows: Sequence[float]) -> list[list[Mark]]:
        """For each text, the marks that score `EDGE_SHARE` of its `low` or more."""


def batches(texts: Sequence[Sized], size: int) -> Iterator[list[int]]:
    """The texts' positions, in batches of like length, so that little of a batch is padding."""
    order = sorted(range(len(texts)), key=lambda number: len(texts[number]))
    for first in range(0, len(order), size):
        yield order[first : first + size]


def join_marks(marks: Sequence[Mark]) -> list[Mark]:
    """Marks that touch, or have one character between them, are one span with their best score."""
    spans: list[Mark] = []
    for mark in sorted(marks):
        if spans and mark.start <= spans[-1].end + 1:
            last = spans.pop()
            best = max(last, mark, key=lambda one: one.score)
            mark = best._replace(start=last.start, end=max(last.end, mark.end))
        spans.append(mark)
    return spans
