"""Tier 2: reads passages window by window, in batches, up to the first private span."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, Protocol

from tiers.base import Finding, Passage, Reading
from tiers.settings import ClassifierSettings
from tiers.windows import MARGIN_CHARS, REACH_CHARS, Window, windows

WINDOWS_PER_ROUND = 32


class Mark(NamedTuple):
    """A stretch of text, and the probability that it is private."""

    start: int
    end: int
    score: float
    label: str


class Scorer(Protocol):
    """A model behind the classifier."""

    def fits(self, text: str) -> bool:
        """Whether the model can read all of this at once."""

    def score(self, texts: Sequence[str], floor: float) -> list[list[Mark]]:
        """For each text, in order of their starts, the marks that score `floor` or more."""


class Classifier:
    reach = REACH_CHARS
    """The most characters after an offset that can decide whether a span starts before it."""

    def __init__(self, scorer: Scorer, high: float) -> None:
        self._scorer = scorer
        self._high = high

    def read(self, passages: Sequence[Passage]) -> list[Reading]:
        readers = [_Reader(passage, self._high) for passage in passages]
        active = readers
        while active:
            # A passage drops out after the round that finds a private span, which saves the rest.
            share = max(1, WINDOWS_PER_ROUND // len(active))
            batch = [
                (reader, part)
                for reader in active
                for window in islice(reader.unread, share)
                for part in self._fitting(window)
            ]
            if not batch:
                break
            floor = min(reader.low for reader in active)
            scored = self._scorer.score([window.text for _, window in batch], floor)
            for (reader, window), marks in zip(batch, scored, strict=True):
                reader.take(window, marks)
            active = [r for r in dict.fromkeys(reader for reader, _ in batch) if not r.private]
        return [Reading(reader.private, tuple(reader.doubts)) for reader in readers]

    def _fitting(self, window: Window) -> list[Window]:
        if len(window.core) == 1 or self._scorer.fits(window.text):
            return [window]
        return [part for half in window.halves() for part in self._fitting(half)]


@dataclass(eq=False)
class _Reader:
    """One passage's progress."""

    passage: Passage
    high: float
    private: Finding | None = None
    doubts: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.low = min(self.passage.low, self.high)
        # A window is skipped only if its right margin, too, lies in the promoted prefix.
        start = max(0, self.passage.start - MARGIN_CHARS)
        self.unread = windows(self.passage.text, start, self.passage.stop)

    def take(self, window: Window, marks: Sequence[Mark]) -> None:
        spans = _join([m for m in marks if m.score >= self.low and m.end > window.core.start])
        for span in spans:
            if self.private or span.start >= window.core.stop:
                return
            start = max(span.start, window.core.start)
            finding = Finding(window.offset + start, window.offset + span.end, 2, span.label)
            if span.score >= self.high:
                self.private = finding
            else:
                self.doubts.append(finding)


def _join(marks: Sequence[Mark]) -> list[Mark]:
    """Marks that touch, or have one character between them, are one span with their best score."""
    spans: list[Mark] = []
    for mark in marks:
        if spans and mark.start <= spans[-1].end + 1:
            last = spans.pop()
            best = max(last, mark, key=lambda one: one.score)
            mark = best._replace(start=last.start, end=max(last.end, mark.end))
        spans.append(mark)
    return spans


def load_classifier(settings: ClassifierSettings) -> Classifier:
    """Downloads the model if it is not cached. A cached one is loaded without the network."""
    from tiers.hub_model import HubScorer

    return Classifier(HubScorer(settings), settings.high)
