"""Adds a teacher's spans to rows. A name that a row leaves unlabelled would be learnt as clean."""

from collections.abc import Sequence
from typing import Any

from safekv.training.rows import LabelledSpan, Row
from tiers.classifier.scorer import Mark, Scorer, join_marks
from tiers.classifier.windows import windows

SURE_FROM = 0.9
UNSURE_FROM = 0.3
"""A span that scores between the two is `weak`: flagging it is neither right nor wrong."""


def with_teachers_spans(rows: Sequence[Row], teacher: Scorer[Any]) -> list[Row]:
    pieces = [
        (number, window.offset, encoded)
        for number, row in enumerate(rows)
        for window in windows(row.text, 0, len(row.text))
        if (encoded := teacher.encode(window.text)) is not None
    ]
    scored = teacher.score([encoded for *_, encoded in pieces], [UNSURE_FROM] * len(pieces))
    found: list[list[Mark]] = [[] for _ in rows]
    for (number, offset, _), marks in zip(pieces, scored, strict=True):
        sure_enough = (mark for mark in marks if mark.score >= UNSURE_FROM)
        found[number] += (
            m._replace(start=offset + m.start, end=offset + m.end) for m in sure_enough
        )
    return [_with_marks(row, join_marks(marks)) for row, marks in zip(rows, found, strict=True)]


def _with_marks(row: Row, marks: Sequence[Mark]) -> Row:
    spans = list(row.spans)
    for start, end, score, label in marks:
        start = end - len(row.text[start:end].lstrip())
        if start < end and not any(span.start < end and start < span.end for span in row.spans):
            sure_kind = "secret" if label == "secret" else "identifier"
            kind = sure_kind if score >= SURE_FROM else "weak"
            span = {"start": start, "end": end, "type": label.removeprefix("private_")}
            spans.append(LabelledSpan.model_validate(span | {"class": kind}))
    return row.model_copy(update={"spans": spans})
