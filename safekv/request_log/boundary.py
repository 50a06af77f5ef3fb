"""Finds where sharing would stop in a request, on the same text that the detector would read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from safekv.request_log.renderer import Rendered, well_formed
from safekv.request_log.request import MEDIA, Request, strings
from tiers.cascade import Cascade, Verdict


class Field(NamedTuple):
    name: str
    message: int | None
    value: Any

    @property
    def text(self) -> str:
        is_text = isinstance(self.value, str)
        return well_formed(self.value if is_text else json.dumps(self.value, ensure_ascii=False))


@dataclass(frozen=True, slots=True)
class Boundary:
    request: Request
    prompt: Rendered
    verdict: Verdict
    left_out: Field | None = None
    """Set if the prompt is clear, and `verdict` is of a field that the prompt does not hold."""

    @property
    def reason(self) -> str | None:
        return self.verdict.reason or ("media" if self.prompt.ends_in_media else None)

    @property
    def offset(self) -> int | None:
        """Of the first private character, in the prompt or else in the field left out."""
        if self.verdict.finding:
            return self.verdict.finding.start
        return len(self.prompt.text) if self.prompt.ends_in_media else None

    def in_message(self) -> tuple[int | None, int | None]:
        """The number of the message and the offset in it, or None and `offset`."""
        if self.left_out or self.offset is None:
            return self.left_out.message if self.left_out else None, self.offset
        found, text, cursor = self.verdict.finding, self.prompt.text, 0
        for message in self.request.messages:
            skipped = 0
            for part in message["content"]:
                if part == MEDIA:
                    return message["index"], skipped
                # Templates trim what they are given.
                if part.strip() and (start := text.find(well_formed(part.strip()), cursor)) >= 0:
                    cursor = start + len(part.strip())
                    is_inside = found and start < found.end and found.start < cursor
                    if is_inside and message["index"] is not None:
                        start -= len(part) - len(part.lstrip())
                        return message["index"], skipped + max(0, self.offset - start)
                skipped += len(part)
            if found and found.start < cursor:
                break
        for field in _fields(self.request):
            if found and (start := field.text.find(text[found.start : found.end])) >= 0:
                return field.message, self.offset if field.message is None else start
        return None, self.offset


async def find_boundaries(
    cascade: Cascade, prompts: list[tuple[Request, Rendered]]
) -> list[Boundary]:
    """What a prompt leaves out is read as well: another template or server may put it in."""
    boundaries = []
    verdicts = await cascade.judge([prompt.text for _, prompt in prompts])
    for (request, prompt), verdict in zip(prompts, verdicts, strict=True):
        boundary = Boundary(request, prompt, verdict)
        fields = [] if boundary.reason else list(_left_out(request, prompt.text))
        others = await cascade.judge([field.text for field in fields]) if fields else []
        flagged = (
            Boundary(request, prompt, other, field)
            for field, other in zip(fields, others, strict=True)
            if other.finding
        )
        boundaries.append(next(flagged, boundary))
    return boundaries


def _fields(request: Request) -> Iterator[Field]:
    if request.tools:
        yield Field("tools", None, request.tools)
    for message in request.messages:
        yield Field("content", message["index"], "".join(message["content"]))
        for name in ("name", "reasoning"):
            yield Field(name, message["index"], message.get(name, ""))
        for call in message.get("tool_calls", ()):
            yield Field("tool_calls", message["index"], call["function"])
    yield from (Field(name, None, value) for name, value in request.template_options.items())


def _left_out(request: Request, prompt: str) -> Iterator[Field]:
    for field in _fields(request):
        texts = (well_formed(text.strip()) for text in strings(field.value))
        if not all(t in prompt or json.dumps(t, ensure_ascii=False)[1:-1] in prompt for t in texts):
            yield field
    yield from (Field(name, None, value) for name, value in request.other.items())
