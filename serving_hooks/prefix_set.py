"""A set of prefixes that can say how much of a prompt it covers."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable

from serving_hooks.blocks import BYTES_PER_TOKEN, Model


class PrefixSet:
    """A sorted list of packed tokens. A text's longest match is always next to its place there."""

    def __init__(self, model: Model, prefixes: Iterable[bytes] = ()) -> None:
        self._model = model
        self._sorted = sorted(prefixes)
        self.max_tokens = max(map(len, self._sorted), default=0) // BYTES_PER_TOKEN

    def add(self, prefix: bytes) -> None:
        insort(self._sorted, prefix)
        self.max_tokens = max(self.max_tokens, len(prefix) // BYTES_PER_TOKEN)

    def match(self, tokens: bytes) -> int:
        """The most leading blocks that `tokens` has in common with one of the prefixes."""
        place, best = bisect_right(self._sorted, tokens), 0
        for neighbour in self._sorted[max(place - 1, 0) : place + 1]:
            best = max(best, self._model.num_common_blocks(neighbour, tokens))
        return best

    def first_from(self, head: bytes) -> bytes:
        """A prefix that begins with `head`: the head itself, if that is in the set."""
        return self._sorted[bisect_left(self._sorted, head)]
