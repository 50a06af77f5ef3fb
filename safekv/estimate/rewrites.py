"""The prompt that a request would have if a usual cause of misses were cured.

These prompts are only replayed, to price each cure. SafeKV itself never rewrites a request.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from safekv.estimate.tokenizer import Tokenizer
from safekv.estimate.tree import Tokens
from safekv.request_log import BadRow, Request
from safekv.request_log.apis import convert
from safekv.request_log.request import Json

ORDERS = ("tool_order", "key_order")
"""Each rewrite is made on top of these two, since a changing order hides every other cause."""
TEMPLATES = ("dropped_thinking", "system_before_tools")

_MARK, _OTHER_MARK = "zqxjfirst", "zqxjsecond"
_USER = {"role": "user", "content": "Hello"}


class Rewriter:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._orders: dict[frozenset[str], dict[str, int]] = {}
        """For each set of tools, the place of each in the first request that had it."""
        self._spellings: dict[bytes, Json] = {}
        """Each tool as it was first sent, by a digest that ignores the order of keys."""

    def rewrites(self, request: Request) -> Iterator[tuple[str, Tokens]]:
        """Each cause that this request has, with its tokens after the cure."""
        with suppress(BadRow):  # A template may refuse a rewrite, which then has no price.
            for cause, tidy in zip(ORDERS, (self._in_order, self._as_first_spelt), strict=True):
                tools = request.tools or []
                if json.dumps(tidied := tidy(tools)) != json.dumps(tools):
                    request = replace(request, tools=tidied, body=None)
                    yield cause, self._tokenizer.tokens(request)
            if any(m.get("reasoning") for m in request.messages) and self._drops_thinking:
                kept = replace(request, messages=list(map(_kept, request.messages)), body=None)
                yield "dropped_thinking", self._tokenizer.tokens(kept)
            if request.tools and self._prints_system_first:
                question = convert({"messages": [_USER]})[0].messages
                parts = (
                    replace(request, messages=question, body=None),
                    replace(request, tools=None, body=None),
                )
                yield (
                    "system_before_tools",
                    np.concatenate(list(map(self._tokenizer.tokens, parts))),
                )

    def _in_order(self, tools: list[Json]) -> list[Json]:
        names = [str(tool["function"]["name"]) for tool in tools]
        places = self._orders.setdefault(frozenset(names), {n: p for p, n in enumerate(names)})
        if len(places) < len(names):
            return tools
        return sorted(tools, key=lambda tool: places[str(tool["function"]["name"])])

    def _as_first_spelt(self, tools: list[Json]) -> list[Json]:
        digests = (blake2b(json.dumps(tool, sort_keys=True).encode()).digest() for tool in tools)
        return list(map(self._spellings.setdefault, digests, tools))

    @cached_property
    def _drops_thinking(self) -> bool:
        """Whether the template prints a step's thinking at first, and not after a new question."""
        call = {"id": "call12345", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        step: list[Json] = [
            _USER,
            {"role": "assistant", "content": "", "reasoning": _MARK, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "Done"},
        ]
        later = [*step, {"role": "assistant", "content": "Done"}, _USER]
        return _MARK in self._printed(step) and _MARK not in (self._printed(later) or _MARK)

    @cached_property
    def _prints_system_first(self) -> bool:
        function = {"name": _OTHER_MARK, "description": "A tool", "parameters": {}}
        tools = [{"type": "function", "function": function}]
        text = self._printed([{"role": "system", "content": _MARK}, _USER], tools=tools)
        return 0 <= text.find(_MARK) < text.find(_OTHER_MARK)

    def _printed(self, messages: list[Json], **fields: object) -> str:
        try:
            (request,) = convert({"messages": messages, **fields})
            return self._tokenizer.text(self._tokenizer.tokens(request))
        except BadRow:
            return ""


def _kept(message: Json) -> Json:
    """With the thinking of a step as its text, which every template keeps."""
    if not (message.get("reasoning") and message.get("tool_calls")):
        return message
    content = [message["reasoning"], *message["content"]]
    return {key: message[key] for key in message if key != "reasoning"} | {"content": content}
