"""When an engine computes a promoted prefix itself, so that it has a copy to lend.

Only votes lead here. A default tenant must move nothing that others see, and a voter's prompt that
the tiers have not read may hold a secret: a seed at the place where it branches would show that.
"""

from collections.abc import Callable, Iterator

from scheduler.engines import Engine, Engines
from scheduler.prefix_tree import Node, PrefixTree
from scheduler.request import Request
from scheduler.settings import SeedSettings
from serving_hooks import wire
from serving_hooks.blocks import BYTES_PER_TOKEN

_SEARCH_SECONDS = 5
_BURST_SECONDS = 60
"""So much of an engine's budget may be spent at once."""


class Seeding:
    def __init__(
        self, settings: SeedSettings, tree: PrefixTree, engines: Engines, clock: Callable[[], float]
    ) -> None:
        self._settings = settings
        self._tree = tree
        self._engines = engines
        self._clock = clock
        self._search_at = clock()
        self._busy_until: dict[str, float] = {}
        """For each engine, when its budget will have paid for the seeds so far."""

    def search_soon(self) -> None:
        """After a vote, or for a new engine."""
        self._search_at = self._clock()

    def order_seeds(self) -> None:
        now = self._clock()
        if now < self._search_at or not self._settings.tokens_per_minute:
            return
        self._search_at = now + _SEARCH_SECONDS
        self._busy_until = {boot: time for boot, time in self._busy_until.items() if time > now}
        due = [
            (node.seeded_at.get(engine.boot, float("-inf")), node, engine)
            for node, voters in self._ends()
            for engine in self._engines.of_model(node.model)
            if not _has_voters_copy(engine, node, voters)
        ]
        for seeded_at, node, engine in sorted(due, key=lambda one: one[0]):
            busy_until = self._busy_until.get(engine.boot, now)
            is_due = now - seeded_at >= self._settings.interval_seconds
            if is_due and busy_until - now < _BURST_SECONDS:
                tokens = node.prefix()
                minutes = len(tokens) / BYTES_PER_TOKEN / self._settings.tokens_per_minute
                self._busy_until[engine.boot] = busy_until + 60 * minutes
                node.seeded_at[engine.boot] = now
                self._engines.order(engine, wire.Seed, adapter=node.adapter, tokens=tokens)

    def _ends(self) -> Iterator[tuple[Node, list[Request]]]:
        """Each node at which some voter's promoted blocks end, with all that vote for it."""
        voters = {
            node: [request for requests in node.votes.values() for request in requests]
            for node in self._tree.promoted_nodes()
        }
        going_on = {(node.parent, request) for node in voters for request in voters[node]}
        for node, requests in voters.items():
            # One that is still being read would have each part of its prefix seeded in turn.
            if any((node, one) not in going_on and not one.is_selected for one in requests):
                yield node, requests


def _has_voters_copy(engine: Engine, node: Node, voters: list[Request]) -> bool:
    """Where voters go, they replace a copy that is evicted."""
    is_visited = any(request.engine == engine.boot for request in voters)
    has_copy = is_visited and all(one.copies.get(engine.boot) for one in node.path())
    return has_copy and not engine.hello.needs_seeds
