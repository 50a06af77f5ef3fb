"""The held prompts, merged where they begin alike. Text is compared, and hashed only if shared."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from scheduler.request import ByAccount, Request
from serving_hooks.blocks import Digest, Key, Model


@dataclass(frozen=True, slots=True)
class ClearedCopy:
    creator: str
    keys: list[Key] = field(repr=False)
    cleared_after: int
    """The serial of the last request that had arrived by then."""
    source: Request | None
    """None once the request has expired. The copy then lasts as long as the promotion."""


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A run of blocks in which no prompt ends, stops or branches off."""

    model: Model
    adapter: str
    parent: "Node | None" = None
    start: int = 0
    stop: int = 0
    tokens: bytes = b""
    children: dict[bytes, "Node"] = field(default_factory=dict)
    """By the tokens of their first block."""
    senders: ByAccount = field(default_factory=ByAccount)
    holders: ByAccount = field(default_factory=ByAccount)
    """Senders that are neither stopped nor demoted before its end."""
    selected: ByAccount = field(default_factory=ByAccount)
    """Holders that Tier 2 is to read."""
    votes: ByAccount = field(default_factory=ByAccount)
    """Holders in which it was cleared."""
    restored_voters: frozenset[str] = frozenset()
    """The accounts that promoted it before the detector restarted. One new vote then does."""
    copies: dict[str, tuple[ClearedCopy, ...]] = field(default_factory=dict)
    """For each engine, newest first."""
    digests: list[Digest] = field(default_factory=list)
    """Only while it is promoted."""
    barred: frozenset[str] = frozenset()
    is_wanted: bool = False
    was_demoted: bool = False
    """Only the strictest threshold clears it again."""
    seeded_at: dict[str, float] = field(default_factory=dict)
    """When each engine was last asked to compute the prefix that ends here."""
    first_seen_at: float = 0.0
    last_seen_at: float = 0.0
    borrowers: set[str] = field(default_factory=set)
    num_lent_blocks: int = 0
    id: str = ""
    """A cache of the name under which it is listed."""

    @property
    def is_promoted(self) -> bool:
        return bool(self.digests)

    @property
    def first_block(self) -> bytes:
        return self.tokens[: _width(self.model, self.start, 1)]

    def path(self) -> list["Node"]:
        """From the first node after the root down to this one."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def prefix(self) -> bytes:
        return b"".join(node.tokens for node in self.path())

    def hash_blocks(self) -> Iterator[Digest]:
        return self.model.digests(self.adapter, self.prefix(), self.start)


class PrefixTree:
    def __init__(self) -> None:
        self.promoted: dict[Digest, Node] = {}
        self._roots: dict[tuple[Model, str], Node] = {}

    def root(self, model: Model, adapter: str) -> Node:
        if (model, adapter) not in self._roots:
            self._roots[model, adapter] = Node(model, adapter)
        return self._roots[model, adapter]

    def models(self) -> list[Model]:
        return [model for model, _ in self._roots]

    def first_nodes(self) -> list[Node]:
        return [node for root in self._roots.values() for node in root.children.values()]

    def wanted_nodes(self) -> Iterator[Node]:
        """Parents before children."""
        stack = self.first_nodes()
        while stack:
            if (node := stack.pop()).is_wanted:
                yield node
                stack.extend(node.children.values())

    def promoted_nodes(self) -> Iterator[Node]:
        return (node for node in self.wanted_nodes() if node.is_promoted)

    def match(self, model: Model, adapter: str, tokens: bytes) -> list[tuple[Node, int]]:
        """The nodes that this text passes, each with the block at which it leaves them."""
        root = self._roots.get((model, adapter))
        return list(_descend(root, tokens)) if root else []

    def insert(self, node: Node, tokens: bytes, stop: int, now: float) -> Node:
        """The node that ends at block `stop` of a text that goes on from `node` with `tokens`."""
        model, start = node.model, node.stop
        tokens = tokens[: _width(model, start, stop - start)]
        for child, num_blocks in list(_descend(node, tokens)):
            node = self.split(child, num_blocks)
        if rest := tokens[_width(model, start, node.stop - start) :]:
            parent, node = node, Node(model, node.adapter, node, node.stop, stop, rest)
            node.first_seen_at = now
            parent.children[node.first_block] = node
        return node

    def split(self, tip: Node, num_blocks: int) -> Node:
        """The node on the way to `tip` that ends after so many blocks, made if there is none."""
        lower = tip
        while lower.parent and lower.start >= num_blocks:
            lower = lower.parent
        if lower.parent is None or lower.stop <= num_blocks:
            return lower

        # The new node is the upper one, so that each request's tips stay true.
        cut = num_blocks - lower.start
        width = _width(lower.model, lower.start, cut)
        upper = replace(
            lower,
            stop=num_blocks,
            tokens=lower.tokens[:width],
            senders=lower.senders.clone(),
            holders=lower.holders.clone(),
            selected=lower.selected.clone(),
            votes=lower.votes.clone(),
            copies=_sliced(lower.copies, slice(cut)),
            digests=lower.digests[:cut],
            seeded_at={},
            borrowers=set(lower.borrowers),
            num_lent_blocks=lower.num_lent_blocks * cut // (lower.stop - lower.start),
        )
        lower.parent.children[upper.first_block] = upper
        lower.parent, lower.start, lower.tokens = upper, num_blocks, lower.tokens[width:]
        lower.copies, lower.digests = _sliced(lower.copies, slice(cut, None)), lower.digests[cut:]
        lower.num_lent_blocks -= upper.num_lent_blocks
        lower.id = ""
        upper.children = {lower.first_block: lower}
        self.promoted.update(dict.fromkeys(upper.digests, upper))
        return upper

    def prune(self, node: Node) -> None:
        """Drop this node, and those above it, if nobody has sent them."""
        while node.parent and not node.senders:
            del node.parent.children[node.first_block]
            node = node.parent
        if not (node.parent or node.children):
            del self._roots[node.model, node.adapter]
        self.merge(node)

    def merge(self, upper: Node) -> None:
        """Join a node to its only child if nothing tells them apart, as after each new turn."""
        if upper.parent is None or upper.is_wanted or len(upper.children) != 1:
            return
        (lower,) = upper.children.values()
        if (upper.senders, upper.holders) != (lower.senders, lower.holders):
            return
        upper.parent.children[upper.first_block] = lower
        lower.parent, lower.start, lower.id = upper.parent, upper.start, upper.id
        lower.tokens = upper.tokens + lower.tokens
        lower.selected, lower.first_seen_at = upper.selected, upper.first_seen_at
        lower.was_demoted |= upper.was_demoted
        lower.borrowers |= upper.borrowers
        lower.num_lent_blocks += upper.num_lent_blocks


def _descend(node: Node, tokens: bytes) -> Iterator[tuple[Node, int]]:
    model = node.model
    while child := node.children.get(tokens[: _width(model, node.stop, 1)]):
        if not tokens.startswith(child.tokens):
            yield child, child.start + model.num_common_blocks(child.tokens, tokens, child.start)
            return
        yield child, child.stop
        node, tokens = child, tokens[len(child.tokens) :]


def _width(model: Model, start: int, num_blocks: int) -> int:
    return model.num_bytes(start + num_blocks) - model.num_bytes(start)


def _sliced(
    copies: dict[str, tuple[ClearedCopy, ...]], part: slice
) -> dict[str, tuple[ClearedCopy, ...]]:
    return {
        engine: tuple(replace(copy, keys=copy.keys[part]) for copy in kept)
        for engine, kept in copies.items()
    }
