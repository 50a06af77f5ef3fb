"""Seeds, and the choice of those that fit in an engine's reserve.

A seed is a request of SafeKV's own, under its own salt. The engine computes it once and pins its
blocks, and those are the only blocks that are ever lent.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from serving_hooks.blocks import Model, unpack_tokens
from serving_hooks.wire import MAX_PROMPT_TOKENS


@dataclass(eq=False, slots=True, repr=False)
class Seed:
    """A shared prefix up to one stop. Seeds that begin alike hold the same leading blocks."""

    tokens: bytes
    num_blocks: int
    prefix_id: bytes = b""
    """The shared prefix that gets the credit for its loans."""
    pin: Any = None
    """The engine's own record of the blocks that it holds for this seed. None until it does."""
    retired_at: float | None = None
    """When its prefix left the list or the reserve. It then serves earlier borrowers alone."""
    retry_at: float = float("-inf")

    @property
    def token_ids(self) -> list[int]:
        """The prompt to run. It has one more token, as an engine never reuses a prompt's last."""
        token_ids = unpack_tokens(self.tokens)
        return [*token_ids, token_ids[0]]


@dataclass(frozen=True, slots=True)
class Reserve:
    """The part of an engine's KV pool that seeds may hold. Positions count the model's blocks."""

    size: int = 0
    """In any unit of the engine's choice, such as blocks of its pool."""
    unpin: Callable[[Any], None] = lambda pin: None
    """Releases a seed's blocks, given its `pin`."""
    cost: Callable[[int, int], int] = lambda start, stop: stop - start
    """The most that a seed up to `stop` adds, when the blocks before `start` are pinned already."""
    max_blocks: int = MAX_PROMPT_TOKENS
    """The longest seed that the engine can run."""
    alignment: int = 1
    """Stops are multiples of this."""
    interval: int = 0
    """The distance between stops, for layers that keep state only where a seed stops. Else 0."""
    min_intervals: int = 0
    """For a short prefix the interval is halved until so many fit, so that leaving midway gains."""

    def interval_for(self, num_blocks: int) -> int:
        interval = self.interval
        while interval > self.alignment and interval * self.min_intervals > num_blocks:
            interval //= 2
        return interval


def plan_seeds(
    model: Model, reserve: Reserve, prefixes: Sequence[bytes]
) -> tuple[list[list[bytes]], int]:
    """Each prefix's seeds, shortest first, and the room that is left in the reserve.

    Earlier prefixes have first claim. One that does not fit is cut short, or gets no seed.
    """
    room, planned, plans = reserve.size, set[bytes](), list[list[bytes]]()
    branches = _branches(model, prefixes)
    for tokens in prefixes:
        start, seeds = 0, list[bytes]()
        for wanted in _stops(reserve, model.num_blocks(tokens), branches[tokens]):
            stop = wanted
            if (seed := model.head(tokens, stop)) not in planned:
                if (stop := _furthest_fit(reserve, room, start, wanted)) == start:
                    break
                room -= reserve.cost(start, stop)
                planned.add(seed := model.head(tokens, stop))
            seeds.append(seed)
            if (start := stop) < wanted:
                break
        plans.append(seeds)
    return plans, room


def _stops(reserve: Reserve, num_blocks: int, branches: set[int]) -> list[int]:
    """Where a prefix's seeds end. Only the list of shared prefixes decides that, and no prompt."""
    end = min(num_blocks, reserve.max_blocks)
    interval = reserve.interval_for(end)
    regular = range(interval, end, interval) if interval else ()
    stops = (min(stop, end) for stop in (*branches, *regular, end))
    return sorted({stop - stop % reserve.alignment for stop in stops} - {0})


def _furthest_fit(reserve: Reserve, room: int, start: int, stop: int) -> int:
    ends = range(start + reserve.alignment, stop + 1, reserve.alignment)
    num_fitting = bisect_right(ends, room, key=lambda end: reserve.cost(start, end))
    return start + num_fitting * reserve.alignment


def _branches(model: Model, prefixes: Sequence[bytes]) -> dict[bytes, set[int]]:
    """For each prefix, the blocks at which other prefixes leave it or end."""
    ordered = sorted(set(prefixes))
    forward, backward = _departures(model, ordered), _departures(model, ordered[::-1])
    after = dict(backward)
    return {tokens: before | after[tokens] for tokens, before in forward}


def _departures(model: Model, ordered: list[bytes]) -> Iterator[tuple[bytes, set[int]]]:
    """Each of these sorted prefixes, with the blocks at which those before it leave it."""
    previous, places = b"", set[int]()
    for tokens in ordered:
        common = model.num_common_blocks(previous, tokens)
        previous, places = tokens, {common, *(place for place in places if place < common)}
        yield tokens, places
