"""A log, tokenized and ready to be replayed in the order of its times."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from safekv.estimate import tree
from safekv.estimate.rewrites import Rewriter
from safekv.estimate.tokenizer import Tokenizer
from safekv.request_log import BadRow, Request
from safekv.request_log.times import Readings, settle

UNTIMED_GAP_SECONDS = 1.0


class Arrival(NamedTuple):
    time: float
    tenant: str
    node: tree.Node
    number: int
    """Its place in the log."""


class Clock:
    """Collects the times of a log's rows, which can be read only together."""

    def __init__(self) -> None:
        self.times: list[Readings | None] = []
        self._ambiguous = ""

    def add(self, request: Request) -> None:
        times = request.times()
        if times and times.month_first != times.day_first and not self._ambiguous:
            self._ambiguous = f"{request.place}: {str(request.timestamp)[:40]!r}"
        self.times.append(times)

    def seconds(self) -> list[float | None]:
        try:
            known = iter(settle([times for times in self.times if times]))
        except ValueError as error:
            raise BadRow(self._ambiguous, error) from None
        return [next(known) if times else None for times in self.times]


class Traffic:
    """Reads a log once, in any order. Besides the tree it keeps one `Arrival` for each request."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.root = tree.new_tree()
        self.arrivals: list[Arrival] = []
        self.ids: list[object] = []
        """The id of each row, by `Arrival.number`."""
        self.rewritten: defaultdict[str, dict[int, tree.Node]] = defaultdict(dict)
        """For each cause of misses, the prompts that its cure would change, by `Arrival.number`."""
        self.num_without_tenant = self.num_without_time = self.num_with_media = 0
        self._rewriter, self._clock = Rewriter(tokenizer), Clock()

    def add(self, request: Request) -> None:
        """Raises `BadRow`, and then adds nothing."""
        tokens, number = self.tokenizer.tokens(request), len(self.arrivals)
        self._clock.add(request)
        self.num_without_tenant += not request.tenant
        self.num_with_media += request.has_media
        tenant = sys.intern(request.tenant or f"row {request.id}")
        node = tree.insert(self.root, tokens, tenant, request.id)
        self.arrivals.append(Arrival(0, tenant, node, number))
        self.ids.append(request.id)
        for cause, rewritten in self._rewriter.rewrites(request):
            self.rewritten[cause][number] = tree.insert(self.root, rewritten)

    def finish(self) -> None:
        """Gives each arrival its time, and sorts them by it."""
        times = self._clock.seconds()
        self.num_without_time = times.count(None)
        last = next((time for time in times if time is not None), 0.0)
        for number, time in enumerate(times):
            last = last + UNTIMED_GAP_SECONDS if time is None else time
            self.arrivals[number] = self.arrivals[number]._replace(time=last)
        self.arrivals.sort(key=lambda arrival: arrival.time)

    @property
    def is_timed(self) -> bool:
        return self.num_without_time < len(self.arrivals)


def with_prompts(arrivals: Sequence[Arrival], prompts: Mapping[int, tree.Node]) -> list[Arrival]:
    return [one._replace(node=prompts.get(one.number, one.node)) for one in arrivals]


def turns(conversation: Request) -> Iterator[Request]:
    """The requests that led to a recorded conversation: one for each turn of the assistant."""
    roles = [message["role"] for message in conversation.messages]
    ends = [n for n, role in enumerate(roles) if n and role == "assistant" != roles[n - 1]]
    for end in ends:
        yield replace(conversation, messages=conversation.messages[:end], body=None)
    if not ends:
        yield conversation
