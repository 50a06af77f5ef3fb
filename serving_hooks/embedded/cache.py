"""The prefix cache: who may read a node, what a request holds while it runs, and what stays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from serving_hooks.blocks import Digest, Key
from serving_hooks.embedded.tree import Block, Creator, Node, Tree


@dataclass(slots=True, repr=False)
class Path:
    """The leading blocks of one request. None is evicted until the path is released."""

    creator: Creator
    epoch: int
    blocks: list[Block] = field(default_factory=list)

    def nodes(self) -> Iterator[Node]:
        position = 0
        while position < len(self.blocks):
            node = self.blocks[position].node
            position = node.end
            yield node


class PrefixCache:
    def __init__(self, max_blocks: int, is_lent: Callable[[Digest, Key], bool]) -> None:
        self.tree = Tree()
        self._max_blocks = max_blocks
        self._is_lent = is_lent
        self._epoch = 0

    def acquire(self, creator: Creator, keys: list[Key]) -> Path:
        """Hold the blocks that `keys` name, up to the first that is absent or another's private."""
        self._epoch += 1
        path = Path(creator, self._epoch)
        while (start := len(path.blocks)) < len(keys) and keys[start] in self.tree.blocks:
            node = self.tree.hop(keys, start)
            if node.creator != creator:
                node = self._tag(node)
                if node.is_private:
                    break
            node.num_hits += 1
            self._hold(path, node)
        return path

    def extend(
        self, path: Path, keys: list[Key], digests: Sequence[Digest], kv_at: Callable[[int], Any]
    ) -> None:
        """Store the blocks past the path's end, as private. `keys` are the creator's own."""
        tree = self.tree
        while (start := len(path.blocks)) < len(keys):
            # A tail outlives the loan of its head, and is found again once that is recomputed.
            if keys[start] in tree.blocks:
                self._hold(path, tree.hop(keys, start))
                continue
            end = next((n for n in range(start, len(keys)) if keys[n] in tree.blocks), len(keys))
            kvs = [kv_at(position) for position in range(start, end)]
            node = tree.grow(self._last_node(path), path.creator)
            for position, kv in enumerate(kvs, start):
                tree.append(node, keys[position], digests[position], kv)
            self._hold(path, node)

    def release(self, path: Path) -> None:
        nodes = list(path.nodes())
        path.blocks = []
        for node in nodes:
            node.num_readers -= 1
            self.tree.compress(node)
        while (excess := len(self.tree.blocks) - self._max_blocks) > 0:
            leaves = [
                node for node in self.tree.nodes if not node.children and not node.num_readers
            ]
            if not leaves:
                return
            oldest = min(leaves, key=lambda leaf: leaf.epoch)
            self.tree.split(oldest, oldest.end - excess)
            self.tree.remove(oldest)

    def _hold(self, path: Path, node: Node) -> None:
        # A run follows whichever copy of its head was last read with it.
        self.tree.hang(node, self._last_node(path))
        node.num_readers += 1
        node.epoch = max(node.epoch, path.epoch)
        path.blocks += node.blocks

    def _last_node(self, path: Path) -> Node:
        return path.blocks[-1].node if path.blocks else self.tree.root

    def _tag(self, node: Node) -> Node:
        """Bring the tag up to date, as leases lapse. Returns the leading part with one tag."""
        lent = map(self._is_lent, (block.digest for block in node.blocks), node.keys)
        is_lent = next(lent)
        length = next((n for n, other in enumerate(lent, 1) if other != is_lent), len(node.keys))
        head = self.tree.split(node, node.start + length)
        head.is_private = not is_lent
        return head
