"""A radix tree of all prompts of a log, which holds each distinct prefix once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.uint32]


@dataclass(eq=False, slots=True)
class Node:
    parent: "Node | None"
    start: int
    """How many tokens lie above it."""
    tokens: Tokens
    serial: int
    """The number of its first token. The tree numbers its tokens as they come, so that a token's
    number names the whole prefix that ends with it, as an engine's hash of a block does."""
    example: object = None
    """The id of a row that runs through it."""
    tenants: set[str] = field(default_factory=set)
    children: dict[int, "Node"] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    def upwards(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def downwards(self, enters: Callable[["Node"], object] = bool) -> Iterator["Node"]:
        """Itself and the nodes below that `enters` accepts, each before its children."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack.extend(filter(enters, reversed(node.children.values())))

    def prefix(self) -> Tokens:
        return np.concatenate([node.tokens for node in self.upwards()][::-1])

    def blocks(self, size: int) -> NDArray[np.int64]:
        """A name for each whole block of the prefix: the number of its last token."""
        return np.concatenate([node.own_blocks(size) for node in self.upwards()][::-1])

    def own_blocks(self, size: int) -> NDArray[np.int64]:
        """Those that end in this node."""
        first = self.serial + (-self.start - 1) % size
        return np.arange(first, self.serial + len(self.tokens), size, dtype=np.int64)

    def holding(self, position: int) -> "Node":
        """The node on the way here that holds this token. Past the end, this one."""
        return next(node for node in self.upwards() if node.start <= position)


def new_tree() -> Node:
    """The root has no tokens, so its `serial` holds the next free number."""
    return Node(None, 0, np.empty(0, np.uint32), 0)


def insert(root: Node, tokens: Tokens, tenant: str | None = None, example: object = None) -> Node:
    """Returns the node at which the prompt ends. That stays true through later splits.

    A declared or rewritten prompt has no tenant, as nobody sent it.
    """
    node = root
    while node.end < len(tokens):
        rest = tokens[node.end :]
        if child := node.children.get(first := int(rest[0])):
            if (length := common_length(child.tokens, rest)) < len(child.tokens):
                child = _split(child, length)
        else:
            child = Node(node, node.end, rest.copy(), root.serial)
            root.serial += len(rest)
        node.children[first] = node = child
        if tenant is not None:
            node.example = node.example if node.tenants else example
            node.tenants.add(tenant)
    return node


def common_length(one: Tokens, other: Tokens) -> int:
    length = min(len(one), len(other))
    differs = one[:length] != other[:length]
    return int(differs.argmax()) if differs.any() else length


def _split(node: Node, length: int) -> Node:
    head = replace(node, tokens=node.tokens[:length], tenants=set(node.tenants), children={})
    node.serial += length
    node.parent, node.start, node.tokens = head, head.end, node.tokens[length:]
    head.children[int(node.tokens[0])] = node
    return head
