"""The detector's votes in a replay: which blocks are promoted, and until when."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from safekv.estimate.stops import Stops
from safekv.estimate.traffic import Arrival
from safekv.estimate.tree import Node
from serving_hooks.wire import MAX_UNSHARED_TOKENS


class Votes:
    """Detection takes no time here: a prompt is judged before the next one arrives."""

    def __init__(
        self,
        arrivals: Sequence[Arrival],
        stops: Stops,
        min_tenants: int,
        seconds: float,
        block_size: int,
    ) -> None:
        """`arrivals` are all that the voters will send."""
        self.until: dict[int, float] = {}
        """For each block that was ever promoted, when its promotion lapses."""
        self.uses = Counter[int]()
        self._stops, self._min_tenants, self._size = stops, min_tenants, block_size
        self._seconds = seconds
        self._latest: defaultdict[int, dict[str, float]] = defaultdict(dict)
        """For each block, its last `min_tenants` voters with their times, the oldest first."""
        self._senders: defaultdict[Node, set[str]] = defaultdict(set)
        for arrival in arrivals:
            for node in arrival.node.upwards():
                if arrival.tenant in self._senders[node] or self._has_quorum(node):
                    break
                self._senders[node].add(arrival.tenant)

    def promoted(self, blocks: list[int], now: float) -> list[int]:
        """The leading blocks that are promoted."""
        return blocks[: bisect_left(blocks, True, key=lambda b: self.until.get(b, now) <= now)]

    def cast(self, arrival: Arrival, blocks: list[int]) -> None:
        # Text that too few voters ever send is never promoted, so the tiers are spared it.
        common = next((node.end for node in arrival.node.upwards() if self._has_quorum(node)), 0)
        promoted = len(self.promoted(blocks, arrival.time)) * self._size
        end = min(common, promoted + MAX_UNSHARED_TOKENS) // self._size * self._size
        if end > promoted and (stop := self._stops.before(arrival.node, end)):
            end = stop.clear
        cleared = blocks[: end // self._size]
        self.uses.update(cleared)
        for block in cleared:
            voters = self._latest[block]
            voters.pop(arrival.tenant, None)
            voters[arrival.tenant] = arrival.time
            if len(voters) > self._min_tenants:
                del voters[next(iter(voters))]
            if len(voters) == self._min_tenants:
                self.until[block] = next(iter(voters.values())) + self._seconds

    def _has_quorum(self, node: Node) -> bool:
        return len(self._senders[node]) >= self._min_tenants
