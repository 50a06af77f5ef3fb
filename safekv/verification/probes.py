"""One request for each way into the engine, and prompts that no cache has seen."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_WORDS = "the a of to and in on for with from order parcel price week store item note list".split()  # noqa: SIM905
_NO_ROUTE = (404, 405, 501)
_NO_ROUTE_OR_ABILITY = (*_NO_ROUTE, 400, 422)
"""A model that takes no tools, or makes no embeddings, may be behind a route that exists."""


@dataclass(frozen=True, slots=True)
class Probe:
    path: str
    body: Callable[[str], dict[str, Any]]
    not_served: tuple[int, ...] = _NO_ROUTE
    """The statuses with which a deployment says that it has no such way in."""


def _chat(text: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 1}


def _tool_turn(text: str) -> dict[str, Any]:
    middle = len(text) // 2
    call = {"id": "call00001", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": text[:middle]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": text[middle:]},
    ]
    return {"messages": messages, "max_tokens": 1}


PROBES = {
    "chat": Probe("/v1/chat/completions", _chat),
    "tool-turn": Probe("/v1/chat/completions", _tool_turn, _NO_ROUTE_OR_ABILITY),
    "completions": Probe("/v1/completions", lambda text: {"prompt": text, "max_tokens": 1}),
    "responses": Probe(
        "/v1/responses", lambda text: {"input": text, "max_output_tokens": 1, "store": False}
    ),
    "messages": Probe("/v1/messages", _chat),
    "embeddings": Probe("/v1/embeddings", lambda text: {"input": text}, _NO_ROUTE_OR_ABILITY),
}


def fresh_prompt(num_words: int) -> str:
    """It opens with a made-up card number, so a detector that works never lets it be shared."""
    digits = [4, *random.choices(range(10), k=14)]
    luhn = sum(sum(divmod(digit * (2 - n % 2), 10)) for n, digit in enumerate(digits))
    card = "".join(map(str, [*digits, -luhn % 10]))
    return f"Card {card} {' '.join(random.choices(_WORDS, k=num_words))}"
