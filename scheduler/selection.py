"""Which held requests are worth Tier 2's time, and how much of each.

A request is selected when clearing it would add a vote that a wanted node lacks, or a copy that its
engine lacks. One vote more than `min_tenants` is sought: that lets the voters borrow too.
"""

from collections.abc import Callable, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from scheduler.prefix_tree import Node
from scheduler.request import Request


class Extent(NamedTuple):
    start: int
    """The blocks before this one are promoted, or were cleared in this very prompt."""
    stop: int
    is_strict: bool


class Selection:
    def __init__(
        self,
        min_tenants: int,
        fresh_seconds: float,
        clock: Callable[[], float],
        on_select: Callable[[Request], None],
    ) -> None:
        """A vote older than `fresh_seconds` is replaced, so that its expiry withdraws nothing."""
        self._min_tenants = min_tenants
        self._fresh_seconds = fresh_seconds
        self._clock = clock
        self._on_select = on_select

    def consider(self, request: Request) -> None:
        """For a request that has just arrived, or now holds more."""
        self.fill(path := _wanted_path(request))
        for node in path:
            rivals = node.selected.get(request.account, ())
            if adds_copy(request, node) and all(one.engine != request.engine for one in rivals):
                self._select(request)

    def fill(self, nodes: Sequence[Node]) -> None:
        """Select holders of these nodes until each has enough votes in sight."""
        # Deepest first: a request that is read for a node votes for those above it as well.
        for node in reversed(nodes):
            if not node.is_wanted:
                continue
            fresh = self._fresh_voters(node)
            for account in reversed(node.holders):
                in_sight = {*fresh, *islice(node.selected, self._min_tenants + 1)}
                if len(in_sight) > self._min_tenants:
                    break
                newest = node.holders.newest(account)
                if account not in node.selected and self._adds_vote(newest, node, fresh):
                    self._select(newest)

    def extent(self, request: Request) -> Extent | None:
        """What is worth reading of it. With nothing, it is selected no longer."""
        path = _wanted_path(request)
        useful = (
            node
            for node in reversed(path)
            if adds_copy(request, node) or self._adds_vote(request, node, self._fresh_voters(node))
        )
        if (last := next(useful, None)) is None:
            request.is_selected = False
            for node in request.held_tip.path():
                node.selected.discard(request)
            self.fill(path)
            return None
        unread = [
            node
            for node in path
            if node.stop <= last.stop and not (node.is_promoted or node.votes.has(request))
        ]
        start = unread[0].start if unread else last.stop
        return Extent(start, last.stop, any(node.was_demoted for node in unread))

    def _select(self, request: Request) -> None:
        request.is_selected = True
        for node in request.held_tip.path():
            node.selected.add(request)
        self._on_select(request)

    def _adds_vote(self, request: Request, node: Node, fresh: set[str]) -> bool:
        if request.account not in node.votes and len(node.votes) <= self._min_tenants:
            return True
        is_missing = request.account not in fresh and len(fresh) <= self._min_tenants
        return is_missing and self._is_fresh(request)

    def _fresh_voters(self, node: Node) -> set[str]:
        accounts = (
            account
            for account, requests in reversed(node.votes.items())
            if any(map(self._is_fresh, reversed(requests)))
        )
        return set(islice(accounts, self._min_tenants + 1))

    def _is_fresh(self, request: Request) -> bool:
        return self._clock() - request.arrived_at < self._fresh_seconds


def adds_copy(request: Request, node: Node) -> bool:
    """A request that computed a node after a copy was cleared shows that the copy is gone."""
    if node.start < request.borrowed_until:
        return False
    copies = node.copies.get(request.engine)
    was_computed = node.stop > request.num_cached_blocks
    return not copies or (was_computed and request.serial > copies[0].cleared_after)


def expected_saving(request: Request) -> int:
    unshared = (node for node in _wanted_path(request) if not node.is_promoted)
    return sum((node.stop - node.start) * len(node.holders) for node in unshared)


def _wanted_path(request: Request) -> list[Node]:
    return list(takewhile(lambda node: node.is_wanted, request.held_tip.path()))
