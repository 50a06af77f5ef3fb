"""A text with labelled spans, and the edits that keep the spans in place."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

UNSURE = "unsure"
"""The label of a span that teaches nothing: flagging it is neither right nor wrong."""


class Span(NamedTuple):
    start: int
    end: int
    label: str


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    spans: tuple[Span, ...] = ()

    @classmethod
    def labelled(cls, text: str, label: str) -> "Example":
        return cls(text, (Span(0, len(text), label),))

    def cut(self, start: int, end: int) -> "Example":
        spans = (
            Span(max(span.start, start) - start, min(span.end, end) - start, span.label)
            for span in self.spans
            if span.start < end and span.end > start
        )
        return Example(self.text[start:end], tuple(spans))

    def replaced(self, start: int, end: int, value: "Example") -> "Example":
        return join((self.cut(0, start), value, self.cut(end, len(self.text))))


def join(parts: Iterable[Example | str], separator: str = "") -> Example:
    text, spans = "", list[Span]()
    for number, part in enumerate(parts):
        text += separator if number else ""
        if isinstance(part, Example):
            spans += (Span(s.start + len(text), s.end + len(text), s.label) for s in part.spans)
        text += part if isinstance(part, str) else part.text
    return Example(text, tuple(spans))
