"""The prefix cache: what running requests and pinned seeds hold, and where KV lies."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from safekv.embedded import eviction
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import Block, Creator, Key, Node, Tree

logger = logging.getLogger(__name__)


@dataclass(slots=True, repr=False)
class Path:
    """The leading blocks of a request or a seed. All stay on the device until it is released."""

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
    """Tiers are numbered from 0, the device. No node lies in a faster tier than its parent."""

    def __init__(
        self,
        stores: Sequence[BlockStore],
        policy: eviction.Policy = eviction.progressive,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.tree = Tree(clock)
        self.stores = stores
        self.num_storage_faults = 0
        self._policy = policy

    def acquire(self, creator: Creator, keys: list[Key]) -> Path:
        """Hold the blocks that `keys` name, up to the first that is absent."""
        self.tree.epoch += 1
        path = Path(creator, self.tree.epoch)
        while (start := len(path.blocks)) < len(keys) and keys[start] in self.tree.blocks:
            node = self.tree.match(keys, start)
            if self._move(node, tier=0):
                node.num_hits += 1
                self._hold(path, node)
        return path

    def extend(self, path: Path, keys: list[Key], kv_at: Callable[[int], Any]) -> None:
        """Store the blocks past the path's end. `keys` are the creator's own."""
        tree = self.tree
        while (start := len(path.blocks)) < len(keys):
            # A tail outlives the loan of its head, and is found again once that is recomputed.
            if keys[start] in tree.blocks:
                if self._move(node := tree.match(keys, start), tier=0):
                    self._hold(path, node)
                continue
            end = next((n for n in range(start, len(keys)) if keys[n] in tree.blocks), len(keys))
            kvs = [kv_at(position) for position in range(start, end)]
            node = tree.grow(self._last_node(path), path.creator)
            for position, kv in enumerate(kvs, start):
                tree.append(node, keys[position], self.stores[0].put(kv))
            self._hold(path, node)

    def release(self, path: Path) -> None:
        """Let go of a path. A seed's blocks go with their last holder, and to no other tier."""
        nodes = list(path.nodes())
        path.blocks = []
        for node in nodes:
            node.num_readers -= 1
            if node.is_private:
                self.tree.compress(node)
            elif not node.num_readers:
                self._discard(node)
        self.evict_excess()

    def evict_excess(self) -> None:
        """Afterwards each tier is within its budget, but for what paths hold."""
        for tier, store in enumerate(self.stores):
            if (excess := store.num_blocks - store.max_blocks) > 0:
                for leaf in self._policy(self.tree, tier, store.max_blocks, excess):
                    self._evict(leaf)

    def _hold(self, path: Path, node: Node) -> None:
        # A tenant's run follows whichever copy of its head was last read with it.
        if node.creator == path.creator:
            self.tree.set_parent(node, self._last_node(path))
        node.num_readers += 1
        node.epoch = max(node.epoch, path.epoch)
        node.used_at = self.tree.clock()
        path.blocks += node.blocks

    def _last_node(self, path: Path) -> Node:
        return path.blocks[-1].node if path.blocks else self.tree.root

    def _evict(self, leaf: Node) -> None:
        if leaf.tier + 1 == len(self.stores):
            self._drop(leaf)
        elif self._move(leaf, leaf.tier + 1):
            for child in list(leaf.children):
                self.tree.compress(child)

    def _move(self, node: Node, tier: int) -> bool:
        """Returns False if a block was lost. Then it and all after it have left the tree."""
        if node.tier == tier:
            return True
        source, target, handles = self.stores[node.tier], self.stores[tier], []
        try:
            for block in node.blocks:
                handles.append(target.put(source.get(block.kv)))
        except BaseException as error:
            for handle in handles:
                target.discard(handle)
            if not isinstance(error, OSError):
                raise
            if not self.num_storage_faults:
                logger.warning("The KV disk tier lost blocks: %s", error.strerror or error)
            self.num_storage_faults += 1
            if tier < node.tier:
                self.tree.split(node, node.start + len(handles))
            self._drop(node)
            return False
        for block, handle in zip(node.blocks, handles, strict=True):
            source.discard(block.kv)
            block.kv = handle
        node.tier = tier
        return True

    def _drop(self, node: Node) -> None:
        subtree = [node]
        for member in subtree:
            subtree.extend(member.children)
        for member in reversed(subtree):
            self._discard(member)

    def _discard(self, node: Node) -> None:
        for block in node.blocks:
            self.stores[node.tier].discard(block.kv)
        self.tree.remove(node)
