"""One engine's pins in a replay: which shared blocks are on offer, and what their seeds cost."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from safekv.estimate.tree import Node
from safekv.estimate.votes import Votes
from scheduler.declarations import rank_names

_RANK_SECONDS = 60
"""Promotions lapse, and change places in a full reserve, at most this often."""


class Declared(NamedTuple):
    name: str
    node: Node
    time: float = -math.inf


class Pins:
    def __init__(
        self, declared: Iterable[Declared], votes: Votes, block_size: int, max_blocks: float
    ) -> None:
        self.blocks: set[int] = set()
        self.num_seeded = 0
        """The blocks that seeds computed. One that comes back is computed again."""
        self.num_left_out = 0
        """The most shared blocks that did not fit at one time."""
        self._votes, self._size, self._max_blocks = votes, block_size, max_blocks
        self._coming = deque(sorted(declared, key=lambda one: one.time))
        self._declared: dict[str, list[int]] = {}
        """The blocks of each name, the newest last."""
        self._promoted: dict[int, list[int]] = {}
        """Each promoted prefix, by its last block."""
        self._shared: set[int] = set()
        self._ranked_at, self._lapses_at = -math.inf, math.inf

    def advance(self, now: float) -> None:
        is_due = now >= self._lapses_at or len(self._shared) > len(self.blocks)
        is_due = is_due and now >= self._ranked_at + _RANK_SECONDS
        while self._coming and self._coming[0].time <= now:
            name, node, _ = self._coming.popleft()
            self._declared.pop(name, None)
            self._declared[name], is_due = node.blocks(self._size).tolist(), True
        if is_due:
            self._rank(now)

    def promote(self, blocks: list[int]) -> None:
        if blocks and blocks[-1] not in self._promoted:
            self._promoted[blocks[-1]] = blocks
            self._lapses_at = min(self._lapses_at, self._votes.until[blocks[-1]])
            self.num_seeded += self._pin(blocks)

    def names_left_out(self) -> list[str]:
        """The declarations that are not pinned to their end."""
        return [name for name, some in self._declared.items() if not self.blocks.issuperset(some)]

    def _rank(self, now: float) -> None:
        live = (self._votes.promoted(blocks, now) for blocks in self._promoted.values())
        self._promoted = {blocks[-1]: blocks for blocks in live if blocks}
        self._lapses_at = min(map(self._votes.until.__getitem__, self._promoted), default=math.inf)
        before, self.blocks, self._shared, self._ranked_at = self.blocks, set(), set(), now
        for blocks in self._in_order():
            self._pin(blocks)
        self.num_seeded += len(self.blocks - before)

    def _in_order(self) -> Iterator[list[int]]:
        """Declarations by hand, each client's newest capture, older captures, and promotions."""
        yield from map(self._declared.__getitem__, rank_names(list(reversed(self._declared))))
        by_use = sorted(self._promoted, key=lambda last: -self._votes.uses[last])
        yield from map(self._promoted.__getitem__, by_use)

    def _pin(self, blocks: list[int]) -> int:
        """Pins a prefix as far as it fits, and returns the number of blocks that this adds."""
        new = blocks[bisect_left(blocks, True, key=lambda block: block not in self.blocks) :]
        self._shared.update(new)
        fitting = new[: int(min(len(new), self._max_blocks - len(self.blocks)))]
        self.blocks.update(fitting)
        self.num_left_out = max(self.num_left_out, len(self._shared) - len(self.blocks))
        return len(fitting)
