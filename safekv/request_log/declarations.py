"""Finds the tokens that the rows of a log declare, given a way to tokenize a request."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from safekv.request_log.apis import convert
from safekv.request_log.request import BadRow, Json, Request

Tokenize = Callable[[Request], list[int]]

_SYSTEM_ROLES = ("system", "developer")
_OTHER_QUESTIONS = ("a", "漢")
"""They open with different tokens, so the prompts that ask them part where the question starts."""


class Declaration(NamedTuple):
    name: str
    token_ids: list[int]
    rows: list[Request]


def declarations(rows: Iterable[Request], tokenize: Tokenize, name: str) -> list[Declaration]:
    """One for each `name` in the rows. Rows that have none go under the name given here."""
    named: dict[str, list[Request]] = {}
    for row in rows:
        named.setdefault(row.name or name, []).append(row)
    return [Declaration(key, declared_tokens(some, tokenize), some) for key, some in named.items()]


def declared_tokens(rows: list[Request], tokenize: Tokenize) -> list[int]:
    """What several rows have in common before their question, which is their last user message.

    Of a single chat, the system prompt and the tools. Of a single completion, all its text.
    A request has no fields, so `{{title}}` is text like any other.
    """
    first, is_single = rows[0], len(rows) == 1
    has_head = first.tools or any(m["role"] in _SYSTEM_ROLES for m in first.messages[:1])
    if is_single and first.is_chat and not has_head:
        raise BadRow(first.place, "it has no system prompt and no tools to declare")
    # The earliest question bounds them all, and a row of a longer chat has it later.
    shortest = min(rows, key=lambda row: len(row.messages))
    prompts = map(tokenize, [*rows, *with_other_questions(shortest, is_single)])
    columns = zip(*prompts, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def with_other_questions(row: Request, is_single: bool) -> Iterator[Request]:
    if not (row.is_chat and row.body):
        return
    key = "input" if row.api == "responses" else "messages"
    items = row.body.get(key)
    items = items if isinstance(items, list) else []
    turns = [n for n, item in enumerate(items) if _role(item) not in _SYSTEM_ROLES]
    asked = [n for n in turns if _role(items[n]) == "user" and not _is_result(items[n])]
    at = asked[-1] if asked and not is_single else min(turns, default=len(items))
    # Engines may move a later system message to the top, so it is kept.
    later = [item for item in items[at:] if _role(item) in _SYSTEM_ROLES]
    # Some clients put their own text in the question's message, as the parts before the last.
    content = items[at].get("content") if asked and not is_single else None
    parts = content[:-1] if isinstance(content, list) else []
    for text in _OTHER_QUESTIONS:
        part = {"type": "input_text" if row.api == "responses" else "text", "text": text}
        question = {"role": "user", "content": [*parts, part]}
        (other,) = convert(row.body | {key: [*items[:at], question, *later]})
        yield replace(other, place=row.place, timestamp=row.timestamp)


def _is_result(message: Json) -> bool:
    """Anthropic's API sends a tool's result as a user's message."""
    parts = message["content"] if isinstance(message.get("content"), list) else []
    return any(isinstance(part, dict) and part.get("type") == "tool_result" for part in parts)


def _role(item: Any) -> str:
    return str(item.get("role", item.get("Role"))).strip().lower()
