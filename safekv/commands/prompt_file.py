"""Reads the prompts that `scan` and `explain` take: plain text, chat JSON or JSON Lines."""

import json
import sys
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from configs.yaml_file import FileError, read_text

MAX_FILE_BYTES = 256 * 2**20
_TEXT_KEYS = ("text", "prompt")
_NOT_JSON = object()


@dataclass(frozen=True)
class Prompt:
    id: object
    text: str
    """A chat is rendered as ChatML, up to its first image or sound."""
    messages: tuple[dict[str, str], ...] = ()
    starts: tuple[int, ...] = ()
    """Where each message's content starts in `text`."""
    tools: list[Any] | None = None
    ends_in_media: bool = False

    def locate(self, offset: int) -> tuple[int | None, int]:
        """The number of the message, and the offset in it. None outside messages."""
        number = bisect_right(self.starts, offset) - 1
        return (number, offset - self.starts[number]) if number >= 0 else (None, offset)


def read_prompts(path: Path) -> list[Prompt]:
    """The suffix decides the format. Without a known one, the content does."""
    name, source = ("stdin", sys.stdin.buffer) if str(path) == "-" else (str(path), None)
    content, suffix = read_text(path, MAX_FILE_BYTES, source), path.suffix.lower()
    lines = [(n, line) for n, line in enumerate(_lines(content), 1) if line.strip()]
    is_json = suffix in (".json", ".jsonl", ".ndjson")

    whole = _parse(content)
    if isinstance(whole, list) and whole and all(map(_is_message, whole)):
        return [_prompt({"messages": whole}, 1, name)]
    if isinstance(whole, list) and (is_json or (whole and all(map(_is_row, whole)))):
        return [_prompt(row, n, f"{name}: item {n}") for n, row in enumerate(whole, 1)]
    if _is_row(whole) or (is_json and whole is not _NOT_JSON):
        return [_prompt(whole, 1, f"{name}:{lines[0][0]}")]
    if is_json or (lines and _is_row(_parse(lines[0][1]))):
        return [_prompt(_parse(line), n, f"{name}:{n}") for n, line in lines]
    return [Prompt(name, content)]


def _lines(content: str) -> list[str]:
    """Not `splitlines`, which also splits at separators that JSON allows inside a string."""
    return content.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _parse(text: str) -> Any:
    try:
        return json.loads(text.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return _NOT_JSON


def _fields(value: Any) -> dict[str, Any]:
    """Keys in lower case. A row of a batch file keeps its request under `body`."""
    if not isinstance(value, dict):
        return {}
    fields = {key.strip().lower(): item for key, item in value.items()}
    body = fields.get("body")
    return fields | body if isinstance(body, dict) else fields


def _is_row(value: Any) -> bool:
    return not _fields(value).keys().isdisjoint((*_TEXT_KEYS, "messages"))


def _is_message(value: Any) -> bool:
    return isinstance(_fields(value).get("role"), str)


def _prompt(value: Any, number: int, place: str) -> Prompt:
    if value is _NOT_JSON:
        raise FileError(f"{place}: not valid JSON")
    row = _fields(value)
    row_id, messages = row.get("id", row.get("custom_id", number)), row.get("messages")
    for key in _TEXT_KEYS:
        if isinstance(row.get(key), str):
            return Prompt(row_id, row[key])
    if not isinstance(messages, list):
        raise FileError(f"{place}: expected a string under `text`, or a list under `messages`")
    if not all(map(_is_message, messages)):
        raise FileError(f"{place}: each message needs a `role`")
    tools = row.get("tools")
    return _chat(row_id, map(_fields, messages), tools if isinstance(tools, list) else None)


def _chat(row_id: object, messages: Any, tools: list[Any] | None) -> Prompt:
    text = f"<|im_start|>system\n{_as_text(tools)}<|im_end|>\n" if tools else ""
    plain, starts, has_media = [], [], False
    for message in messages:
        content, has_media = _content(message)
        text += f"<|im_start|>{message['role']}\n"
        starts.append(len(text))
        plain.append({"role": message["role"], "content": content})
        text += content
        if has_media:
            break
        text += "<|im_end|>\n"
    return Prompt(row_id, text, tuple(plain), tuple(starts), tools, has_media)


def _content(message: dict[str, Any]) -> tuple[str, bool]:
    """The text before the first part that is not text, and whether there is one."""
    content, text = message.get("content"), ""
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict) and isinstance(content, list):
            if "text" not in part:
                return text, True
            part = part["text"]
        text += _as_text(part)
    return text + _as_text(message.get("tool_calls")), False


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
