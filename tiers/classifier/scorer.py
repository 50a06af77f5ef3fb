"""What the classifier asks of a model."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

EDGE_SHARE = 0.25
"""Next to a flagged token, this share of `low` is enough to belong to its span."""
BATCH_SIZE = 32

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


def batches(numbers: Sequence[int], length: Callable[[int], int]) -> Iterator[list[int]]:
    """Texts of like length share a batch, so that little of it is padding."""
    order = sorted(numbers, key=length)
    for first in range(0, len(order), BATCH_SIZE):
        yield order[first : first + BATCH_SIZE]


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
