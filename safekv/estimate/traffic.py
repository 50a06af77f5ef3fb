"""A log, tokenized and ready to be replayed in the order of its times."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from safekv.estimate import tree
from safekv.estimate.encoder import Encoder
from safekv.request_log import Renderer, Request

UNTIMED_GAP_SECONDS = 1.0


class Arrival(NamedTuple):
    time: float
    tenant: str
    node: tree.Node
    ends_in_media: bool


class Traffic:
    """Reads a log once, in any order. Besides the tree it keeps one `Arrival` for each request."""

    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self.root = tree.new_tree()
        self.arrivals: list[Arrival] = []
        self.num_without_tenant = self.num_without_time = 0
        self._encoder = Encoder(renderer)
        self._time = 0.0

    def add(self, request: Request) -> None:
        """Raises `BadRow`, and then adds nothing."""
        time, ends_in_media = request.seconds(), False
        if request.is_chat:
            prompt = self.renderer.render(request)
            tokens, ends_in_media = self._encoder.encode_chat(prompt.text), prompt.ends_in_media
        else:
            tokens = np.array(self.renderer.token_ids(request), np.uint32)
        self._time = self._time + UNTIMED_GAP_SECONDS if time is None else time
        self.num_without_time += time is None
        self.num_without_tenant += not request.tenant
        tenant = sys.intern(request.tenant or f"row {request.id}")
        node = tree.insert(self.root, tokens, tenant, request.id)
        self.arrivals.append(Arrival(self._time, tenant, node, ends_in_media))

    def in_time_order(self) -> list[Arrival]:
        self.arrivals.sort(key=lambda arrival: arrival.time)
        return self.arrivals

    def text(self, tokens: tree.Tokens) -> str:
        options = {"clean_up_tokenization_spaces": False}
        return str(self.renderer.tokenizer.decode(tokens.tolist(), **options))


def turns(conversation: Request) -> Iterator[Request]:
    """The requests that led to a recorded conversation: one for each turn of the assistant."""
    roles = [message["role"] for message in conversation.messages]
    ends = [n for n, role in enumerate(roles) if n and role == "assistant" != roles[n - 1]]
    yield from (
        replace(conversation, messages=conversation.messages[:end], body=None) for end in ends
    )
    if not ends:
        yield conversation
