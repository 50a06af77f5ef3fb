"""How the tree is cut into the rows that the operator sees, and what a row holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from scheduler.tree import ID_BYTES, Node
from scheduler.views.obstacles import State

SortKey = Literal[
    "tokens", "tenants", "borrowers", "saved_tokens", "lost_savings", "first_seen", "last_seen"
]


@dataclass(slots=True)
class Row:
    prefix: str
    """Its id: that of its first block, or for a declared prefix one made from its name."""
    parent: str | None
    """The row from whose end this one branches."""
    model: str
    state: State
    first_block: int
    first_token: int
    blocks: int
    tokens: int
    shared_tokens: int
    tenants: int
    """The voters that have sent it, or for a missed opening all the accounts."""
    votes: int
    borrowers: int
    saved_tokens: int
    first_seen: float
    last_seen: float
    pinned_tokens: int = 0
    """How many of its shared tokens every lending engine of its model has pinned."""
    depth: int = 0
    branches: int = 0
    """How many rows have this one as their `parent`."""
    name: str | None = None
    declared: bool = False
    stop_token: int | None = None
    """Where in the prompt a stop or a demotion takes hold."""
    stopped_by: str | None = None
    """A rule's id or a tier's label."""
    stopped_by_tier: int | None = None
    lost_tokens: int = 0
    """What each borrower would gain without that stop."""
    lost_savings: int = 0
    """`lost_tokens` for each voter but the first. If missed, all tokens computed again."""
    demotion: str | None = None
    leaves: str | None = None
    """For a missed opening, the declared prefix with which it begins."""
    leaves_at: int | None = None
    """The token at which the two part."""


class Chain(NamedTuple):
    """The nodes of one row."""

    nodes: list[Node]
    ids: bytes
    """From the first block of the prompt to the row's last."""
    parent: Node | None
    """The first node of the row from which it branches."""

    @property
    def id(self) -> str:
        return row_id(self.nodes[0])


def chains(root: Node) -> Iterator[Chain]:
    """Each row before its branches, and the most sent first."""
    stack = [Chain([node], b"", None) for node in _branches(root)]
    while stack:
        nodes, before, parent = stack.pop()
        while goes_on(nodes[-1], branches := _branches(nodes[-1])):
            nodes += branches
        yield Chain(nodes, ids := before + b"".join(node.ids for node in nodes), parent)
        stack += [Chain([child], ids, nodes[0]) for child in branches]


def first_of_row(path: list[Node]) -> Node:
    """The first node of the last row that this path reaches."""
    first = path[0]
    for above, node in pairwise(path):
        if is_listed(node) and not goes_on(above, _branches(above)):
            first = node
    return first


def row_id(first: Node) -> str:
    return first.ids[:ID_BYTES].hex()


def num_tenants(node: Node) -> int:
    return len(node.voters.keys() | node.senders.keys())


def is_listed(node: Node) -> bool:
    is_several = len(node.voters) > 1 or len(node.senders) > 1 or num_tenants(node) > 1
    return is_several or node.is_promoted


def goes_on(node: Node, branches: list[Node]) -> bool:
    """A row goes on into a node's one listed child, if most of its tenants do."""
    return len(branches) == 1 and 2 * num_tenants(branches[0]) > num_tenants(node)


def _branches(node: Node) -> list[Node]:
    """Its listed children, the most sent last."""
    return sorted(filter(is_listed, node.children.values()), key=num_tenants)
