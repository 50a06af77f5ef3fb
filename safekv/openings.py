"""The beginnings of prompts that `safekv demote --file` names, as a model sees them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, takewhile
from operator import eq

from safekv.errors import UserError
from safekv.request_log import Renderer, Request
from serving_hooks.vocabulary import UnknownTokenizerError, Vocabulary

_OTHER_TEXT = "\u2603"
_QUESTION = {"role": "user", "content": ["?"]}


def openings_of(requests: Iterable[Request], renderer: Renderer) -> Iterator[dict[str, object]]:
    """A chat names its system prompt and tools, or without those its first message.

    Plain text names itself: as a completion, as a system prompt and as a first message.
    """
    try:
        pieces = Vocabulary.from_tokenizer(renderer.tokenizer).pieces
    except UnknownTokenizerError:
        pieces = None
    for request in requests:
        for one, other in _pairs(request, renderer):
            if pieces is None:
                yield {"token_ids": one[: _num_alike(one, other)]}
                continue
            text, other_text = (b"".join(pieces[token] for token in ids) for ids in (one, other))
            text = text[: _num_alike(text, other_text)]
            length = bisect_left(list(accumulate(len(pieces[token]) for token in one)), len(text))
            yield {"token_ids": one[: length + 1], "text": text.decode(errors="ignore")}


def _num_alike(one: Sequence[int], other: Sequence[int]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _pairs(request: Request, renderer: Renderer) -> Iterator[tuple[list[int], list[int]]]:
    """The tokens of two prompts that differ from where the named text ends."""
    if request.is_chat:
        yield _chat_pair(request, renderer)
        return
    if isinstance(request.prompt, list):
        yield (token_ids := renderer.token_ids(request)), token_ids
        return
    if not (text := (request.prompt or "").rstrip()):
        raise UserError(f"{request.place}: it has no text to demote")
    one, other = (replace(request, prompt=text + end) for end in ("", _OTHER_TEXT))
    yield renderer.token_ids(one), renderer.token_ids(other)
    for role in ("system", "user"):
        chat = replace(request, prompt=None, messages=[{"role": role, "content": [text]}])
        with suppress(
            UserError
        ):  # A base model has no chat template, and some have no system role.
            yield _chat_pair(chat, renderer)


def _chat_pair(request: Request, renderer: Renderer) -> tuple[list[int], list[int]]:
    head = list(takewhile(lambda one: one["role"] in ("system", "developer"), request.messages))
    if request.tools:
        chats = [[*head, _QUESTION | {"content": [text]}] for text in ("?", _OTHER_TEXT)]
    else:
        *before, last = head or request.messages[:1]
        *parts, text = last["content"] or [""]
        ends = (last | {"content": [*parts, text.rstrip() + end]} for end in ("", _OTHER_TEXT))
        chats = [[*before, end, *([_QUESTION] if head else [])] for end in ends]
    one, other = (renderer.token_ids(replace(request, messages=chat)) for chat in chats)
    return one, other
