"""Marks what a teacher finds private and a row leaves unlabelled, so it is not learnt as clean.

The spans are `weak`, neither rewarded nor penalised: in transcripts the privacy filter also takes
drugs, speakers' tags and "mm-hmm" for names.
"""

from collections.abc import Sequence
from typing import Any

from safekv.training.rows import LabelledSpan, Row
from tiers.classifier.scorer import Mark, Scorer, join_marks
from tiers.classifier.windows import windows

FLAGS_FROM = 0.3


def with_teachers_spans(rows: Sequence[Row], teacher: Scorer[Any]) -> list[Row]:
    pieces = [
        (number, window.offset, encoded)
        for number, row in enumerate(rows)
        for window in windows(row.text, 0, len(row.text))
        if (encoded := teacher.encode(window.text)) is not None
    ]
    scored = teacher.score([encoded for *_, encoded in pieces], [FLAGS_FROM] * len(pieces))
    found: list[list[Mark]] = [[] for _ in rows]
    for (number, offset, _), marks in zip(pieces, scored, strict=True):
        sure_enough = (mark for mark in marks if mark.score >= FLAGS_FROM)
        found[number] += (
            m._replace(start=offset + m.start, end=offset + m.end) for m in sure_enough
        )
    return [_with_marks(row, join_marks(marks)) for row, marks in zip(rows, found, strict=True)]


def _with_marks(row: Row, marks: Sequence[Mark]) -> Row:
    spans = list(row.spans)
    for start, end, _, label in marks:
        start = end - len(row.text[start:end].lstrip())
        if start < end and not any(span.start < end and start < span.end for span in row.spans):
            span = {"start": start, "end": end, "type": label.removeprefix("private_")}
            spans.append(LabelledSpan.model_validate(span | {"class": "weak"}))
    return row.model_copy(update={"spans": spans})
