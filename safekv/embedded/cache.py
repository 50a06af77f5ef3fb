"""The prefix cache: what a running request holds, which nodes are shared, and where KV lies."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from safekv.embedded import eviction
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import Block, Creator, Node, Tree
from serving_hooks.blocks import Digest, Key

logger = logging.getLogger(__name__)


@dataclass(slots=True, repr=False)
class Path:
    """The leading blocks of one request. All stay on the device until the path is released."""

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
        is_lent: Callable[[Digest, Key], bool],
        policy: eviction.Policy = eviction.progressive,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.tree = Tree(clock)
        self.stores = stores
        self.num_storage_faults = 0
        self._is_lent = is_lent
        self._policy = policy
        self._duplicates: dict[Key, Key] = {}

    def acquire(self, creator: Creator, keys: list[Key]) -> Path:
        """Hold the blocks that `keys` name, up to the first that is absent. The hook chose them."""
        self.tree.epoch += 1
        path = Path(creator, self.tree.epoch)
        while (start := len(path.blocks)) < len(keys) and keys[start] in self.tree.blocks:
            node = self.tree.match(keys, start)
            if node.creator != creator:
                node = self._tag(node)
            if self._move(node, tier=0):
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
                if self._move(node := tree.match(keys, start), tier=0):
                    self._hold(path, node)
                continue
            end = next((n for n in range(start, len(keys)) if keys[n] in tree.blocks), len(keys))
            kvs = [kv_at(position) for position in range(start, end)]
            node = tree.grow(self._last_node(path), path.creator)
            for position, kv in enumerate(kvs, start):
                tree.append(node, keys[position], digests[position], self.stores[0].put(kv))
            self._hold(path, node)

    def release(self, path: Path) -> None:
        """Afterwards each tier is within its budget, but for what other paths hold."""
        nodes = list(path.nodes())
        path.blocks = []
        for node in nodes:
            node.num_readers -= 1
            self.tree.compress(node)
        if self.stores[0].num_blocks > self.stores[0].max_blocks:
            self._reclaim_duplicates()
            self._untag_demoted()
        for tier, store in enumerate(self.stores):
            if (excess := store.num_blocks - store.max_blocks) > 0:
                for leaf in self._policy(self.tree, tier, store.max_blocks, excess):
                    self._evict(leaf)

    def note_duplicates(self, lent_keys: Mapping[Key, Key]) -> None:
        """Maps a scope's own keys to the copies that it has borrowed in their place."""
        self._duplicates.update(lent_keys)

    def _hold(self, path: Path, node: Node) -> None:
        # A run follows whichever copy of its head was last read with it.
        self.tree.set_parent(node, self._last_node(path))
        node.num_readers += 1
        node.epoch = max(node.epoch, path.epoch)
        node.used_at = self.tree.clock()
        path.blocks += node.blocks

    def _last_node(self, path: Path) -> Node:
        return path.blocks[-1].node if path.blocks else self.tree.root

    def _tag(self, node: Node) -> Node:
        """Bring the tag up to date, as leases lapse. Returns the leading part with one tag.

        A node becomes shareable only when another scope asks for it. Were it sooner, a prober
        could tell from how long its own copy lasts that someone else had sent the same text.
        """
        lent = map(self._is_lent, (block.digest for block in node.blocks), node.keys)
        is_lent = next(lent)
        length = next((n for n, other in enumerate(lent, 1) if other != is_lent), len(node.keys))
        head = self.tree.split(node, node.start + length)
        head.is_private = not is_lent
        return head

    def _untag_demoted(self) -> None:
        for node in [node for node in self.tree.nodes if not node.is_private]:
            if not self._is_lent(node.blocks[-1].digest, node.keys[-1]):
                self._tag(node)
                node.is_private = True

    def _reclaim_duplicates(self) -> None:
        blocks, lent_keys, self._duplicates = self.tree.blocks, self._duplicates, {}

        def has_lent_copy(key: Key) -> bool:
            lent = blocks.get(lent_keys.get(key, b""))
            return (
                lent is not None
                and lent.node.tier <= blocks[key].node.tier
                and self._is_lent(lent.digest, lent_keys[key])
            )

        for key in lent_keys:
            node = blocks[key].node if key in blocks else None
            if node is None or node.num_readers or node.keys[0] != key:
                continue
            if length := len(list(takewhile(has_lent_copy, node.keys))):
                duplicate = self.tree.split(node, node.start + length)
                new_parent = self.tree.split(
                    blocks[lent_keys[duplicate.keys[-1]]].node, duplicate.end
                )
                new_parent.epoch = max(new_parent.epoch, duplicate.epoch)
                self._discard(duplicate, new_parent)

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

    def _discard(self, node: Node, new_parent: Node | None = None) -> None:
        for block in node.blocks:
            self.stores[node.tier].discard(block.kv)
        self.tree.remove(node, new_parent)
