"""Serves the traffic from each kind of cache, on a model of one engine that only counts blocks."""

import math
from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from safekv.estimate.pins import Declared, Pins
from safekv.estimate.stops import Stops
from safekv.estimate.traffic import Arrival
from safekv.estimate.votes import Votes
from serving_hooks.settings import HookSettings


@dataclass(frozen=True)
class Setup:
    block_size: int
    min_tenants: int
    vote_seconds: float
    cache_tokens: int | None = None
    """None for a cache that never fills."""
    voters: Collection[str] | None = None
    """None if all tenants vote."""
    declared: Sequence[Declared] = ()

    def blocks_in(self, share: float) -> float:
        return self.cache_tokens * share // self.block_size if self.cache_tokens else math.inf

    def votes(self, tenant: str) -> bool:
        return self.voters is None or tenant in self.voters


class Replay(NamedTuple):
    cached: list[int]
    """The cached tokens of each request."""
    computed_tokens: int
    """The requests' own prefill."""
    seed_tokens: int = 0
    unpinned_tokens: int = 0
    unpinned_names: Sequence[str] = ()
    promoted: Collection[int] = ()
    """Every block that was promoted at any time."""


class _Cache:
    """Keeps each salt's blocks as vLLM does: least recently used out first, tails before heads."""

    def __init__(self, setup: Setup) -> None:
        self._size, self._max_blocks = setup.block_size, setup.blocks_in(1)
        self._own: OrderedDict[int, None] = OrderedDict()
        self._salts: dict[str, int] = {}

    def serve(self, salt: str, blocks: list[int], length: int, pinned: Collection[int] = ()) -> int:
        """Returns the cached tokens of a prompt of this length."""
        own = self._own
        while own and len(own) + len(pinned) > self._max_blocks:
            own.popitem(last=False)
        high_bits = self._salts.setdefault(salt, len(self._salts)) << 40
        keys, used, num_hits = [high_bits | block for block in blocks], [], 0
        # The last token is always computed.
        for key, block in zip(keys[: max(0, length - 1) // self._size], blocks, strict=False):
            if key in own:
                used.append(key)
            elif block not in pinned:
                break
            num_hits += 1
        for key in reversed(used + keys[num_hits:]):
            own[key] = None
            own.move_to_end(key)
        return num_hits * self._size


def without_safekv(arrivals: Sequence[Arrival], setup: Setup, *, is_global: bool) -> Replay:
    cache, size = _Cache(setup), setup.block_size
    cached = [
        cache.serve("" if is_global else tenant, node.blocks(size).tolist(), node.end)
        for _, tenant, node, _ in arrivals
    ]
    return Replay(cached, _prefill(arrivals, cached))


def with_safekv(arrivals: Sequence[Arrival], setup: Setup, stops: Stops) -> Replay:
    cache, size, cached = _Cache(setup), setup.block_size, []
    votes = Votes(
        [a for a in arrivals if setup.votes(a.tenant)],
        stops,
        setup.min_tenants,
        setup.vote_seconds,
        size,
    )
    pins = Pins(setup.declared, votes, size, setup.blocks_in(HookSettings().reserve))
    for arrival in arrivals:
        blocks = arrival.node.blocks(size).tolist()
        pins.advance(arrival.time)
        cached.append(cache.serve(arrival.tenant, blocks, arrival.node.end, pins.blocks))
        if setup.votes(arrival.tenant):
            votes.cast(arrival, blocks)
            pins.promote(votes.promoted(blocks, arrival.time))
    seeded, left_out = pins.num_seeded * size, pins.num_left_out * size
    computed = _prefill(arrivals, cached)
    return Replay(cached, computed, seeded, left_out, pins.names_left_out(), votes.until)


def _prefill(arrivals: Sequence[Arrival], cached: list[int]) -> int:
    return sum(arrival.node.end for arrival in arrivals) - sum(cached)
