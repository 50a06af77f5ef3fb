"""Which blocks leave a full tier: the stalest first, from leaf to root, and no more than needed."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count

from safekv.embedded.tree import Node, Tree

RESERVED_SHARE = 0.5
"""This much of a tier, seeds aside, is split between active accounts, and safe from a flood."""
ACTIVE_SECONDS = 600.0
"""An account keeps its reserve this long after its last use of the tier's blocks."""
_REUSED_WEIGHT = 2
"""How many times as slowly a node ages once it has been read again."""

Policy = Callable[[Tree, int, int, int], Iterator[Node]]
"""Takes the tree, a tier, its budget and its excess in blocks. Each node that it yields is a leaf
of that tier, and has left the tier by the time that it resumes."""


def progressive(tree: Tree, tier: int, max_blocks: int, excess: int) -> Iterator[Node]:
    held: Counter[str] = Counter()
    active: set[str] = set()
    leaves: list[tuple[bool, float, int, Node]] = []
    order, active_since = count(), tree.clock() - ACTIVE_SECONDS

    def consider(node: Node, *, is_reserved: bool = False) -> None:
        if node.is_evictable_from(tier):
            age = (tree.epoch - node.epoch) / (_REUSED_WEIGHT if node.num_hits else 1)
            heapq.heappush(leaves, (is_reserved, -age, next(order), node))

    for node in tree.nodes:
        if node.tier == tier and node.is_private:
            held[node.creator.account] += len(node.keys)
            if node.used_at > active_since:
                active.add(node.creator.account)
            consider(node)
        elif node.tier == tier:
            max_blocks -= len(node.keys)
    reserve = int(max_blocks * RESERVED_SHARE / max(len(active), 1))

    while excess > 0 and leaves:
        is_reserved, _, _, leaf = heapq.heappop(leaves)
        account, num_blocks = leaf.creator.account, min(excess, len(leaf.keys))
        if account in active and not is_reserved:
            num_blocks = min(num_blocks, held[account] - reserve)
        if num_blocks <= 0:
            consider(leaf, is_reserved=True)
            continue
        tree.split(leaf, leaf.end - num_blocks)
        parent = leaf.parent
        yield leaf
        excess -= num_blocks
        held[account] -= num_blocks
        if parent and parent is not tree.root:
            consider(parent)
