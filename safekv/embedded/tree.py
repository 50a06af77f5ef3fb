"""The shape of the radix tree. `cache` decides who may read it and what stays in it.

A node is a run of one scope's blocks. Keys are salted and chained, so two scopes never have a key
in common, and the same text from two tenants lies in two nodes that know nothing of each other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from serving_hooks.scope import SEED_ACCOUNT, SEED_SALT

Key = bytes
"""A block's name: its creator's scope, and the digest of the text up to its end."""


@dataclass(frozen=True, slots=True)
class Creator:
    scope: bytes = field(repr=False)
    """Who may read a private node."""
    account: str
    """Who is charged for it."""


SEEDS = Creator(SEED_SALT.encode(), SEED_ACCOUNT)
"""The creator of every shareable node. A tenant's scope is a hash, so no salt can name this one."""


@dataclass(slots=True, eq=False, repr=False)
class Block:
    kv: Any
    """A handle from the store of its node's tier. On the device, that is the KV itself."""
    node: "Node"


@dataclass(slots=True, eq=False, repr=False)
class Node:
    creator: Creator
    start: int
    """How many blocks come before this run."""
    keys: list[Key] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    epoch: int = 0
    """The last request that used it."""
    used_at: float = 0.0
    num_hits: int = 0
    num_readers: int = 0
    tier: int = 0
    parent: "Node | None" = None
    children: "set[Node]" = field(default_factory=set)

    @property
    def end(self) -> int:
        return self.start + len(self.keys)

    @property
    def is_private(self) -> bool:
        return self.creator is not SEEDS

    def is_evictable_from(self, tier: int) -> bool:
        if self.tier != tier or self.num_readers:
            return False
        return not self.children or all(child.tier > tier for child in self.children)


class Tree:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.epoch = 0
        """Counts requests."""
        self.root = Node(Creator(b"", ""), start=0)
        self.nodes: dict[Node, None] = {}
        """All but the root. A dict, so that ties in eviction fall the same way on every run."""
        self.blocks: dict[Key, Block] = {}

    def grow(self, parent: Node, creator: Creator) -> Node:
        """A new node, to be filled with `append`."""
        node = Node(creator, parent.end)
        self.nodes[node] = None
        self.set_parent(node, parent)
        return node

    def append(self, node: Node, key: Key, kv: Any) -> None:
        self.blocks[key] = Block(kv, node)
        node.keys.append(key)
        node.blocks.append(self.blocks[key])

    def set_parent(self, node: Node, parent: Node | None) -> None:
        if node.parent:
            node.parent.children.remove(node)
        node.parent = parent
        if parent:
            parent.children.add(node)

    def match(self, keys: Sequence[Key], start: int) -> Node:
        """The longest run that `keys` follow from `start` on, as a node of its own."""
        node = self.blocks[keys[start]].node
        self.split(node, start)
        wanted = keys[start : node.end]
        if wanted == node.keys:
            return node
        pairs = enumerate(zip(wanted, node.keys, strict=False))
        num_equal = next((n for n, (one, other) in pairs if one != other), len(wanted))
        return self.split(node, start + num_equal)

    def split(self, node: Node, position: int) -> Node:
        """Returns the part before `position`. If there are two parts, `node` is the second."""
        cut = position - node.start
        if not 0 < cut < len(node.keys):
            return node
        head = replace(
            node, keys=node.keys[:cut], blocks=node.blocks[:cut], parent=None, children=set()
        )
        for block in head.blocks:
            block.node = head
        del node.keys[:cut], node.blocks[:cut]
        node.start = position
        self.nodes[head] = None
        self.set_parent(head, node.parent)
        self.set_parent(node, head)
        return head

    def compress(self, node: Node) -> None:
        """Join a node to its parent, if nothing sets them apart."""
        parent = node.parent
        if (
            parent is None
            or len(parent.children) > 1
            or parent.num_readers + node.num_readers
            or (parent.creator, parent.tier, parent.epoch) != (node.creator, node.tier, node.epoch)
        ):
            return
        for block in node.blocks:
            block.node = parent
        parent.keys += node.keys
        parent.blocks += node.blocks
        self._unlink(node, new_parent=parent)

    def remove(self, node: Node) -> None:
        """Its children, if it has any, hang from the root until they are read with another head."""
        for key in node.keys:
            del self.blocks[key]
        self._unlink(node, self.root)

    def _unlink(self, node: Node, new_parent: Node) -> None:
        for child in list(node.children):
            self.set_parent(child, new_parent)
        self.set_parent(node, None)
        del self.nodes[node]
        # Blocks and nodes refer to each other, and tensors must not wait for the cycle collector.
        node.blocks = []
