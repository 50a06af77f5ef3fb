"""The long openings that several accounts send and that are not shared, from keyed digests alone.

An opening is known at the lengths in `OPENING_LENGTHS`, so a position here counts digests. Only the
operator sees these counts. They are never stored, and nothing is decided by them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.bounded import Bounded
from scheduler.core import Core
from scheduler.events import Event, Noted, Opened
from scheduler.listing import Listed
from scheduler.tree import ID_BYTES, Node, PrefixTree, num_blocks, num_common
from scheduler.views.rows import Row
from serving_hooks.blocks import Model
from serving_hooks.openings import MIN_TOKENS, digests_of
from serving_hooks.wire import OPENING_LENGTHS, Opening

MAX_BYTES = 32 * 2**20
KEPT_SECONDS = 86_400
_BYTES_PER_OPENING = 1500
"""With its entry and its nodes in the tree, less the digests."""
_WIDEST_STEP = OPENING_LENGTHS[-1] - OPENING_LENGTHS[-2]


@dataclass(slots=True)
class _Sent:
    """One account's requests that have one opening."""

    first_seen: float
    num_lent_tokens: int
    cached: dict[int, int]
    """How many of them found so many tokens in the cache."""


class _Shared(NamedTuple):
    """A declared or promoted prefix."""

    digests: bytes
    num_tokens: int
    name: str | None


class _End(NamedTuple):
    """A node at which a row ends."""

    model: Model
    node: Node
    start: int
    """The first token that is neither shared nor in a shorter row."""
    num_shared: int
    leaves: str | None


class Missed:
    def __init__(self, core: Core) -> None:
        self.num_tokens = 0
        """Tokens that were computed again, in openings that `min_tenants` accounts had sent."""
        self._core = core
        self._tree = PrefixTree(b"")
        self._sent = Bounded[tuple[Model, bytes, str], _Sent](MAX_BYTES, KEPT_SECONDS)
        self._digests: dict[bytes, bytes] = {}
        self._shared: dict[Model, list[_Shared]] | None = None

    def note(self, event: Event) -> None:
        if isinstance(event, Noted):
            self._shared = None
        elif isinstance(event, Opened):
            for opening in event.openings:
                self._add(event.model, opening)
            self._shed()

    def tick(self) -> None:
        self._shared = None
        self._shed()

    def rows(self) -> list[Row]:
        """One wherever `min_tenants` accounts part ways. Each token lost counts in one row."""
        self._shared = None
        ends = {end.node: end for model in self._tree.roots for end in self._ends(model)}
        rows = {node: self._row(end) for node, end in ends.items()}
        for (model, digests, _), (sent, _, _, last_seen) in self._sent.entries.items():
            for node, _ in self._tree.match(model, digests):
                if row := rows.get(node):
                    _add_to_row(row, ends[node], sent, last_seen)
        for node, row in rows.items():
            # The first of them had to compute it.
            start = max(ends[node].start, row.leaves_at or 0)
            row.lost_savings = max(0, row.lost_savings - (row.tokens - start))
        return [row for row in rows.values() if row.lost_tokens >= MIN_TOKENS]

    def _add(self, model: Model, opening: Opening) -> None:
        key, now = (model, opening.digests, opening.account), self._core.clock()
        if self._sent.get(key):
            sent = self._sent.pop(key)
        else:
            sent = _Sent(now, 0, {})
            self._tree.count_sender(*key, 1)
        sent.num_lent_tokens, cached = opening.num_lent_tokens, opening.num_cached_tokens
        if cached < OPENING_LENGTHS[num_blocks(opening.digests)]:
            sent.cached[cached] = sent.cached.get(cached, 0) + 1
        num_bytes = _BYTES_PER_OPENING + 2 * len(opening.digests) + 64 * len(sent.cached)
        self._sent.add(key, sent, opening.account, num_bytes, now)

        path = self._tree.match(model, opening.digests)
        stop = max((stop for node, stop in path if self._is_common(node)), default=0)
        if (length := _length(model, stop)) > cached:
            num_shared = self._match(model, opening.digests[: stop * ID_BYTES])[0]
            if length - max(num_shared, opening.num_lent_tokens) >= MIN_TOKENS:
                self.num_tokens += length - max(num_shared, cached)

    def _shed(self) -> None:
        while key := self._sent.overdue(self._core.clock()):
            self._sent.pop(key)
            self._tree.count_sender(*key, -1)

    def _is_common(self, node: Node) -> bool:
        return len(node.senders) >= self._core.settings.min_tenants

    def _ends(self, model: Model) -> Iterator[_End]:
        stack, quorum = [(self._tree.roots[model], b"", 0)], self._core.settings.min_tenants
        while stack:
            node, digests, start = stack.pop()
            common = list(filter(self._is_common, node.children.values()))
            going_on = max((len(child.senders) for child in common), default=0)
            if len(node.senders) - going_on >= quorum:
                num_shared, name = self._match(model, digests)
                if (length := _length(model, node.stop)) - max(start, num_shared) >= MIN_TOKENS:
                    yield _End(model, node, max(start, num_shared), num_shared, name)
                    start = length
            stack += [(child, digests + child.ids, start) for child in common]

    def _row(self, end: _End) -> Row:
        length = _length(end.model, end.node.stop)
        return Row(
            prefix=end.node.ids[-ID_BYTES:].hex(),
            parent=None,
            model=end.model.name,
            state="missed",
            first_block=0,
            first_token=0,
            blocks=length // end.model.block_size,
            tokens=length,
            shared_tokens=0,
            tenants=len(end.node.senders),
            votes=0,
            borrowers=0,
            saved_tokens=0,
            first_seen=float("inf"),
            last_seen=0.0,
            lost_tokens=length - end.num_shared,
            leaves=end.leaves,
            leaves_at=end.num_shared if end.leaves else None,
        )

    def _match(self, model: Model, digests: bytes) -> tuple[int, str | None]:
        """The tokens of an opening that are shared, and the declared prefix that has them."""
        best: tuple[int, str | None] = 0, None
        for one in self._shared_by_model().get(model, ()):
            if one.digests and digests.startswith(one.digests):
                length = one.num_tokens
            elif digests.startswith(one.digests[:ID_BYTES]):
                length = _length(model, num_common(one.digests, digests))
            else:
                continue
            best = (length, one.name) if length > best[0] else best
        return best

    def _shared_by_model(self) -> dict[Model, list[_Shared]]:
        """A declared prefix counts whole, since the operator knows of any demotion in it."""
        if self._shared is None:
            core, known, self._digests, self._shared = self._core, self._digests, {}, {}
            declared = [(d.model, Listed(d.ids, d.tokens, d)) for d in core.engines.declared]
            promoted = [(m, one) for m in core.tree.roots for one in core.listings.promoted(m)]
            for model, one in (*declared, *promoted):
                length = num_blocks(one.ids) * model.block_size
                tokens = model.head(one.tokens, num_blocks(one.ids))
                digests = known.get(one.id) or digests_of(core.opening_key, tokens)
                self._digests[one.id], name = digests, one.declared.name if one.declared else None
                self._shared.setdefault(model, []).append(_Shared(digests, length, name))
        return self._shared


def _length(model: Model, position: int) -> int:
    """The tokens in whole blocks that so many digests cover."""
    return OPENING_LENGTHS[position] // model.block_size * model.block_size


def _add_to_row(row: Row, end: _End, sent: _Sent, last_seen: float) -> None:
    row.first_seen, row.last_seen = (
        min(row.first_seen, sent.first_seen),
        max(row.last_seen, last_seen),
    )
    for num_cached, count in sent.cached.items():
        row.lost_savings += count * max(0, row.tokens - max(end.start, num_cached))
    # A loan ends at the very block at which the opening leaves, which lies between two digests.
    if row.leaves and (lent := sent.num_lent_tokens) and abs(lent - end.num_shared) < _WIDEST_STEP:
        row.leaves_at = min(lent, row.tokens)
        row.lost_tokens = row.tokens - row.leaves_at
