"""Two models read each window, and a span counts if either finds it. They miss different things."""

from collections.abc import Sequence
from typing import Any

from tiers.classifier.scorer import Mark, Scorer

FLAGS_FROM = 0.5
"""The second model's scores count from here. It does not follow `low`, which suits the first."""
IGNORED_LABELS = frozenset({"private_date", "private_url"})
"""The privacy filter gives these to most dates and links in a prompt."""


class TwoReaders:
    def __init__(self, first: Scorer[Any], second: Scorer[Any]) -> None:
        self._first = first
        self._second = second

    def encode(self, text: str) -> tuple[Any, Any] | None:
        first, second = self._first.encode(text), self._second.encode(text)
        return None if first is None or second is None else (first, second)

    def score(self, texts: Sequence[tuple[Any, Any]], lows: Sequence[float]) -> list[list[Mark]]:
        firsts = self._first.score([first for first, _ in texts], lows)
        seconds = self._second.score([second for _, second in texts], [FLAGS_FROM] * len(texts))
        return [
            first + [mark for mark in second if mark.score >= FLAGS_FROM]
            for first, second in zip(firsts, seconds, strict=True)
        ]
