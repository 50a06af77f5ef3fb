"""Finds the places in clean rows that a model wrongly suspects, to train on them more often.

They are a few windows in a hundred, so random excerpts would meet most of them once or never.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from safekv.training.rows import Row
from tiers.classifier.languages import UNTRAINED_LABEL
from tiers.classifier.scorer import Scorer, join_marks
from tiers.classifier.windows import windows
from tiers.readable import readable

SUSPECT_FROM = 0.12
MISLABELLED_FROM = 0.85
"""Text that is assumed clean holds the odd real name, and repeating it would teach misses."""
CONTEXT_CHARS = 300


def false_alarms(rows: Sequence[Row], scorer: Scorer[Any]) -> list[Row]:
    return [
        row.model_copy(update={"text": row.text[max(0, at - CONTEXT_CHARS) : at + CONTEXT_CHARS]})
        for row in rows
        if not row.spans
        for at in _suspected(row.text, scorer)
    ]


def _suspected(text: str, scorer: Scorer[Any]) -> Iterator[int]:
    """The start of each window's worst false alarm."""
    for window in windows(text, 0, len(text)):
        if (encoded := scorer.encode(readable(window.text))) is None:
            continue
        (marks,) = scorer.score([encoded], [SUSPECT_FROM])
        spans = (
            span
            for span in join_marks(marks)
            if span.start in window.core and span.label != UNTRAINED_LABEL
        )
        worst = max(spans, key=lambda span: span.score, default=None)
        if worst and SUSPECT_FROM <= worst.score < MISLABELLED_FROM:
            yield window.offset + worst.start
