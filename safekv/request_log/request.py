"""One request, in the form that all APIs are converted to."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from safekv.errors import UserError
from safekv.request_log.times import Readings, readings

Json = dict[str, Any]

MEDIA = "\ufdd0media\ufdd0"
"""Stands in a message's text for an image, a sound or a file. U+FDD0 is a noncharacter."""


class BadRow(UserError):
    """A row that cannot be used. The message has its place and the cause, and quotes no prompt."""

    def __init__(self, place: str, cause: object) -> None:
        super().__init__(f"{place}: {cause}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    id: object = 1
    """The row's own id, or else its line."""
    place: str = "request"
    """The file and the line, for messages."""
    name: str | None = None
    """What a log of declarations calls the row."""
    tenant: str | None = None
    timestamp: object = None
    """As the log has it."""
    prompt: str | list[int] | None = None
    """The text or the token ids of a completion. None for a chat."""
    messages: list[Json] = field(default_factory=list)
    """As in an OpenAI chat, but each `content` is a list of strings. `index` is the number of the
    message in the request as it was sent, or None if it came from another field."""
    tools: list[Json] | None = None
    template_options: Json = field(default_factory=dict)
    """What else the chat template is given, such as `enable_thinking`."""
    api: str = "chat"
    other: Json = field(default_factory=dict)
    """Fields that hold text, and that vLLM does not put in the prompt."""
    body: Json | None = None
    """As the client sent it. Whoever changes the messages or the tools sets this to None."""

    @property
    def is_whole_file(self) -> bool:
        """A file of plain text is one prompt, whose id is the file's name."""
        return self.id == self.place

    @property
    def has_media(self) -> bool:
        return any(MEDIA in message["content"] for message in self.messages)

    @property
    def is_chat(self) -> bool:
        return self.prompt is None

    def times(self) -> Readings | None:
        """What its time may mean. `times.settle` chooses, given those of the whole log."""
        try:
            return None if self.timestamp is None else readings(self.timestamp)
        except ValueError as error:
            raise BadRow(self.place, error) from None


def strings(value: Any) -> Iterator[str]:
    """Every string among the values of a piece of JSON."""
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            stack.extend(reversed(item.values()))
        elif isinstance(item, list):
            stack.extend(reversed(item))
