"""Reads the tree of prompts for what a replay promoted, and for what many tenants sent."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from safekv.estimate.stops import CONTEXT_TOKENS, Stop, Stops
from safekv.estimate.traffic import Traffic
from safekv.estimate.tree import Node

_LEAST_SHARE = 0.01
"""A branch is looked into if it holds this share of all tokens that tenants have in common."""


@dataclass(frozen=True)
class Promoted:
    """A run of blocks that the same tenants sent."""

    tokens: int
    """From the start of the prompt to the end of the run."""
    tenants: int
    continues: int | None
    """The index of the run before it."""
    text: str


class Popular(NamedTuple):
    """A prefix that several tenants sent, which ends with `node`."""

    node: Node
    stop: Stop | None


def shared_length(node: Node, shared: Collection[int], block_size: int) -> int:
    """The tokens in the leading blocks of this prefix that are among `shared`."""
    blocks = node.blocks(block_size).tolist()
    return block_size * len(list(takewhile(shared.__contains__, blocks)))


def _promoted_lengths(root: Node, promoted: Collection[int], size: int) -> dict[Node, int]:
    """For each node under promoted blocks alone, how many tokens up to its end they hold."""
    lengths = {root: 0}

    def enters(node: Node) -> bool:
        if not (node.parent and node.tenants) or lengths[node.parent] <= node.start - size:
            return False
        blocks = takewhile(promoted.__contains__, node.own_blocks(size).tolist())
        lengths[node] = lengths[node.parent] + size * len(list(blocks))
        return True

    return {node: lengths[node] for node in root.downwards(enters)}


def promoted_runs(traffic: Traffic, promoted: Collection[int], block_size: int) -> list[Promoted]:
    """Each run comes before those that continue it."""
    lengths = _promoted_lengths(traffic.root, promoted, block_size)
    # A node follows the nearest one above it in which a promoted block ends.
    follows: dict[Node, Node] = {}
    for node in lengths:
        if parent := node.parent:
            adds = parent in follows and lengths[parent] > lengths[follows[parent]]
            follows[node] = parent if adds else follows.get(parent, parent)
    follows = {node: above for node, above in follows.items() if lengths[node] > lengths[above]}
    num_followers = Counter(follows.values())

    runs: list[Promoted] = []
    indexes: dict[Node, int] = {}
    for node, above in follows.items():
        text = traffic.tokenizer.text(node.prefix()[lengths[above] : lengths[node]])
        run = Promoted(lengths[node], len(node.tenants), indexes.get(above), text)
        if above in indexes and num_followers[above] == 1 and above.tenants == node.tenants:
            before = runs.pop()
            run = replace(run, continues=before.continues, text=before.text + text)
        indexes[node] = len(runs)
        runs.append(run)
    return runs


def popular_prefixes(root: Node, stops: Stops, block_size: int) -> list[Popular]:
    """The longest ones, the largest first, each judged as `safekv explain` would judge it."""
    common = list(root.downwards(lambda node: len(node.tenants) > 1))
    worth = Counter[Node | None]()
    for node in reversed(common):
        worth[node] += len(node.tokens) * max(0, len(node.tenants) - 1)
        worth[node.parent] += worth[node]
    least = max(block_size, _LEAST_SHARE * worth[root])
    ends = []
    for node in common:
        if worth[node] >= least > max(map(worth.__getitem__, node.children.values()), default=0):
            while (child := _main_child(node)) and child.tenants == node.tenants:
                node = child
            ends += [node] if node.end >= block_size else []
    ends.sort(key=lambda node: -node.end * len(node.tenants))
    return [Popular(node, stops.before(_continued(node), node.end)) for node in ends]


def _main_child(node: Node) -> Node | None:
    sent = (child for child in node.children.values() if child.tenants)
    return max(sent, key=lambda child: len(child.tenants), default=None)


def _continued(node: Node) -> Node:
    """With what one tenant sent next, as a private value there also stops the sentence before."""
    last = node
    while last.end < node.end + CONTEXT_TOKENS and (child := _main_child(last)):
        last = child
    return last
