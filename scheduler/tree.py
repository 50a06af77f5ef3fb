"""The blocks that voters have sent, merged where they begin alike.

The tree knows a block by its id: a keyed hash of the model and of all text up to the block's end.
A text is the ids of its blocks, joined. Only a promoted node holds tokens.
"""

import hmac
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from serving_hooks.blocks import Model, num_common_units
from tiers.base import Spans

ID_BYTES = 8


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A run of blocks in which no prompt or vote ends or branches off."""

    start: int = 0
    ids: bytes = b""
    children: dict[bytes, "Node"] = field(default_factory=dict)
    """By the id of their first block."""
    senders: dict[str, int] = field(default_factory=dict)
    """For each account, how many of its held prompts contain this run."""
    voters: dict[str, int] = field(default_factory=dict)
    """For each account, how many of its votes contain it."""
    voted_at: float = 0.0
    tokens: bytes = b""
    """Its text, while it is promoted."""
    allowed: Spans = ()
    """The spans that an allow list let pass in the prompt that last voted for it."""
    is_checked: bool = True
    """False from a change of rules until the new ones have cleared its text."""
    was_demoted: bool = False
    """Only the strictest threshold clears it again."""

    @property
    def stop(self) -> int:
        return self.start + num_blocks(self.ids)

    @property
    def is_promoted(self) -> bool:
        return bool(self.tokens)


class PrefixTree:
    def __init__(self, key: bytes) -> None:
        self.roots: dict[Model, Node] = {}
        self._key = b"prefix " + key

    def id_of(self, value: bytes) -> bytes:
        """A keyed hash, so that whoever reads a log cannot test a guess at the text against it."""
        return hmac.digest(self._key, value, "sha256")[:ID_BYTES]

    def ids_of(self, model: Model, tokens: bytes, start: int = 0) -> bytes:
        """The ids of a text's whole blocks, from block `start` on."""
        return b"".join(map(self.id_of, model.digests(tokens, start)))

    def match(self, model: Model, ids: bytes) -> Iterator[tuple[Node, int]]:
        """The nodes that a text passes, each with the block at which the text leaves it."""
        node = self.roots.get(model)
        while node and (node := node.children.get(block_id(ids, node.stop))):
            if not ids.startswith(node.ids, node.start * ID_BYTES):
                yield node, node.start + num_common(node.ids, ids[node.start * ID_BYTES :])
                return
            yield node, node.stop

    def insert(self, model: Model, ids: bytes) -> list[Node]:
        """The nodes that make up exactly this text, split or added as needed. `tidy` afterwards."""
        path = [self.roots.setdefault(model, Node())]
        for node, stop in list(self.match(model, ids)):
            path.append(node if stop == node.stop else _split(model, path[-1], node, stop))
        if rest := ids[path[-1].stop * ID_BYTES :]:
            path[-1].children[rest[:ID_BYTES]] = leaf = Node(path[-1].stop, rest)
            path.append(leaf)
        return path[1:]

    def tidy(self, model: Model, path: list[Node]) -> None:
        """Drop the unused nodes of a path, and join those that nothing tells apart."""
        root = self.roots[model]
        for parent, node in reversed(list(zip([root, *path], path, strict=False))):
            if not (node.senders or node.voters or node.children):
                del parent.children[node.ids[:ID_BYTES]]
            elif len(node.children) == 1:
                _join(node, *node.children.values())
        if not root.children:
            del self.roots[model]

    def count_sender(self, model: Model, ids: bytes, account: str, change: int) -> None:
        for node in (path := self.insert(model, ids)):
            add_count(node.senders, account, change)
        self.tidy(model, path)

    def promoted_text(self, model: Model, ids: bytes) -> bytes:
        """The tokens of as much of this text as is promoted."""
        path = [(node, stop) for node, stop in self.match(model, ids) if node.is_promoted]
        return model.head(b"".join(node.tokens for node, _ in path), path[-1][1]) if path else b""

    def promoted_paths(self, model: Model) -> Iterator[list[Node]]:
        """For each promoted node, the nodes from the root down to it. Parents come first."""
        stack = [[node] for node in self.roots.get(model, Node()).children.values()]
        while stack:
            if (path := stack.pop())[-1].is_promoted:
                yield path
                stack += ([*path, child] for child in path[-1].children.values())


def num_blocks(ids: bytes) -> int:
    return len(ids) // ID_BYTES


def head(ids: bytes, num_blocks: int) -> bytes:
    return ids[: num_blocks * ID_BYTES]


def block_id(ids: bytes, position: int) -> bytes:
    return ids[position * ID_BYTES : (position + 1) * ID_BYTES]


def num_common(one: bytes, other: bytes) -> int:
    """How many leading blocks two texts have in common."""
    return num_common_units(one, other, ID_BYTES)


def ids_along(path: list[Node]) -> bytes:
    return b"".join(node.ids for node in path)


def add_count(counts: dict[str, int], account: str, change: int) -> None:
    counts[account] = counts.get(account, 0) + change
    if not counts[account]:
        del counts[account]


def _split(model: Model, parent: Node, lower: Node, stop: int) -> Node:
    """Cut a node in two before block `stop`, and return the upper part."""
    cut, width = (
        (stop - lower.start) * ID_BYTES,
        model.num_bytes(stop) - model.num_bytes(lower.start),
    )
    upper = replace(
        lower,
        ids=lower.ids[:cut],
        tokens=lower.tokens[:width],
        senders=lower.senders.copy(),
        voters=lower.voters.copy(),
        children={lower.ids[cut : cut + ID_BYTES]: lower},
    )
    lower.start, lower.ids, lower.tokens = stop, lower.ids[cut:], lower.tokens[width:]
    parent.children[upper.ids[:ID_BYTES]] = upper
    return upper


def _join(upper: Node, lower: Node) -> None:
    """Make one node of two, if they differ in nothing."""

    def state(node: Node) -> object:
        return node.is_promoted, node.is_checked, node.was_demoted, node.senders, node.voters

    if state(upper) == state(lower):
        upper.ids, upper.tokens = upper.ids + lower.ids, upper.tokens + lower.tokens
        upper.children, upper.allowed = lower.children, lower.allowed
