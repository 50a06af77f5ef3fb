"""The prefixes that several voters have sent or the operator has declared, as rows with no text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.core import Core
from scheduler.declarations import Declared
from scheduler.events import Event, Lent
from scheduler.listing import Listed
from scheduler.names import PrefixName
from scheduler.request import Request
from scheduler.tree import ID_BYTES, Node, block_id, head, num_blocks, num_common
from scheduler.views.missed import Missed
from scheduler.views.obstacles import find_obstacle
from scheduler.views.pins import num_pinned
from scheduler.views.rows import Chain, Row, chains, first_of_row, is_listed, num_tenants, row_id
from serving_hooks.blocks import Model

_MAX_BORROWERS = 100_000
_FORGET_SECONDS = 60


class Place(NamedTuple):
    """A row's blocks: those of `ids` from `start` on."""

    row: Row
    model: Model
    ids: bytes
    start: int

    @property
    def named_ids(self) -> bytes:
        """The text that the row's id stands for: its shared part, or else all of it."""
        num_shared = self.row.shared_tokens // self.model.block_size
        return head(self.ids, self.start + num_shared) if num_shared else self.ids


@dataclass
class _Use:
    """What is known of the use of a node, a loan's blocks or a declared prefix."""

    first_seen: float = float("inf")
    last_seen: float = 0.0
    borrowers: set[str] = field(default_factory=set)
    num_lent_blocks: int = 0
    senders: list[Request] = field(default_factory=list)

    def see(self, first: float, last: float) -> None:
        self.first_seen, self.last_seen = min(self.first_seen, first), max(self.last_seen, last)


class PrefixList:
    def __init__(self, core: Core, missed: Missed) -> None:
        self._core = core
        self._missed = missed
        self.declared_use: defaultdict[bytes, _Use] = defaultdict(_Use)
        self._loans: defaultdict[tuple[Model, bytes, int], _Use] = defaultdict(_Use)
        """By the blocks up to a loan's end, and the first of them that it lent."""
        self._forgot_at = core.clock()

    def note(self, event: Event) -> None:
        if not (isinstance(event, Lent) and (listed := self._listed(event))):
            return
        loan, now = event.loan, self._core.clock()
        if listed.declared:
            use = self.declared_use[listed.declared.id]
        else:
            ids = head(listed.ids, loan.stop)
            use = self._loans[event.engine.model, ids, max(0, loan.stop - loan.num_blocks)]
        use.see(now, now)
        use.num_lent_blocks += loan.num_blocks * event.count
        if len(use.borrowers) < _MAX_BORROWERS:
            use.borrowers.add(loan.borrower)

    def forget_gone(self) -> None:
        """Drop the counts of loans whose text has left the tree."""
        if self._core.clock() - self._forgot_at >= _FORGET_SECONDS:
            self._forgot_at = self._core.clock()
            for key in [key for key in self._loans if not any(self._core.tree.match(*key[:2]))]:
                del self._loans[key]

    def id_at(self, model: Model, ids: bytes, position: int) -> str:
        """The id of the row that holds this block of a text, or else the block's own."""
        path = [node for node, _ in self._core.tree.match(model, head(ids, position + 1))]
        if path and is_listed(path[-1]):
            return row_id(first_of_row(path))
        return block_id(ids, position).hex()

    def names_of_loan(self, event: Lent) -> dict[str, str]:
        """The id of the row in which it ends, and the name under which that is declared, if any."""
        if (listed := self._listed(event)) is None:
            return {"prefix": event.loan.prefix.hex()}
        if listed.declared:
            return {"prefix": listed.declared.id.hex(), "declared": listed.declared.name}
        return {"prefix": self.id_at(event.engine.model, listed.ids, event.loan.stop - 1)}

    def rows(self) -> list[Row]:
        """The declared prefixes, each of the voters' rows before its branches, and the missed."""
        return [*(place.row for place in self.places()), *self._missed.rows()]

    def places(self) -> list[Place]:
        places = [*map(self._declared_place, self._core.engines.declared), *self._voters_places()]
        for name, row in self._named(places):
            row.name = name.text
        for place in places:
            self._add_pins(place)
        return places

    def find(self, prefix_id: str) -> Place | None:
        """The row that has this id, or that holds a block with it."""
        places = self.places()
        exact = (place for place in places if place.row.prefix == prefix_id)
        return next(exact, None) or next((p for p in places if prefix_id in _block_ids(p)), None)

    def rename(self, place: Place, text: str) -> None:
        """With no text, the name is taken away."""
        for name, row in self._named(self.places()):
            if row.prefix == place.row.prefix:
                self._core.names.remove(name)
        if text:
            blocks = [place.row.prefix] if place.row.declared else _block_ids(place)
            self._core.names.add(text, blocks)

    def _listed(self, event: Lent) -> Listed | None:
        engine = self._core.engines.by_boot.get(event.engine.boot)
        prefix_id = event.loan.prefix
        return engine.listed.get(prefix_id) or engine.unlisted.get(prefix_id) if engine else None

    def _named(self, places: Iterable[Place]) -> list[tuple[PrefixName, Row]]:
        """If a named row has split, its longest part keeps the name."""
        names, longest = self._core.names.by_block, dict[int, tuple[PrefixName, Row]]()
        for row, _, ids, _ in places:
            # State of version 1 names a declared prefix by its last block.
            name = names.get(row.prefix) or (row.declared and names.get(ids[-ID_BYTES:].hex()))
            if name and (name.serial not in longest or row.tokens > longest[name.serial][1].tokens):
                longest[name.serial] = name, row
        return list(longest.values())

    def _declared_place(self, declared: Declared) -> Place:
        use, now = self.declared_use[declared.id], self._core.clock()
        use.see(now, use.last_seen or now)
        row = _new_row(declared.id.hex(), declared.model, 0, num_blocks(declared.ids), [use])
        row.name, row.declared, row.shared_tokens = declared.name, True, row.tokens
        if covered := self._core.listings.demotion_of(declared):
            row.shared_tokens = row.stop_token = covered.start * declared.model.block_size
            row.state, row.demotion = "shared" if covered.start else "demoted", covered.demotion.id
        return Place(row, declared.model, declared.ids, 0)

    def _voters_places(self) -> Iterator[Place]:
        uses, rows = self._uses(), dict[Node | None, Row]()
        declared = list(self._core.listings.declared(self._core.engines.declared))
        for model, root in self._core.tree.roots.items():
            for chain in chains(root):
                num_declared = max((num_common(one.ids, chain.ids) for one in declared), default=0)
                if num_declared == num_blocks(chain.ids):
                    continue  # The declared prefix's own row stands for it.
                row = rows[chain.nodes[0]] = self._voters_row(model, chain, num_declared, uses)
                if above := rows.get(chain.parent):
                    row.parent, row.depth = above.prefix, above.depth + 1
                    above.branches += 1
                yield Place(row, model, chain.ids, row.first_block)

    def _voters_row(
        self, model: Model, chain: Chain, num_declared: int, uses: defaultdict[Node, _Use]
    ) -> Row:
        nodes, first, size = chain.nodes, chain.nodes[0], model.block_size
        row = _new_row(chain.id, model, first.start, nodes[-1].stop, [uses[one] for one in nodes])
        shared_until = max(first.start, num_declared, *(n.stop for n in nodes if n.is_promoted))
        row.shared_tokens = (shared_until - first.start) * size
        row.tenants, row.votes = num_tenants(first), len(first.voters)
        unshared = [node for node in nodes if node.stop > shared_until]
        # A stop is shown even while the blocks before it still wait for votes.
        for node in unshared:
            state, stop, row.demotion = find_obstacle(self._core, node, uses[node].senders)
            if node is unshared[0] and not row.shared_tokens:
                row.state = state
            if stop or row.demotion:
                row.stop_token = max(node.start, shared_until) * size
                if stop:
                    row.stopped_by, row.stopped_by_tier = stop.reason, stop.tier
                    row.lost_tokens = row.first_token + row.tokens - row.stop_token
                    row.lost_savings = row.lost_tokens * (num_tenants(node) - 1)
                break
        return row

    def _uses(self) -> defaultdict[Node, _Use]:
        """For each node, from the held prompts, the votes and the loans that contain it."""
        prompts, match, uses = (
            self._core.prompts,
            self._core.tree.match,
            defaultdict[Node, _Use](_Use),
        )
        for request, _, _, arrived_at in prompts.held.entries.values():
            for node, _ in match(request.model, request.ids):
                uses[node].senders.append(request)
                uses[node].see(arrived_at, arrived_at)
        for vote in prompts.votes:
            for node, _ in match(vote.model, vote.ids):
                uses[node].see(vote.first_used_at, vote.used_at)
        for (model, ids, start), loans in self._loans.items():
            repeats = loans.num_lent_blocks / max(1, num_blocks(ids) - start)
            for node, stop in match(model, ids):
                if stop > start:
                    uses[node].see(loans.first_seen, loans.last_seen)
                    uses[node].borrowers |= loans.borrowers
                    uses[node].num_lent_blocks += round(repeats * (stop - max(start, node.start)))
        return uses

    def _add_pins(self, place: Place) -> None:
        if place.row.shared_tokens:
            engines = (engine for engine in self._core.engines if engine.model == place.model)
            fewest = min((num_pinned(engine, place.ids) for engine in engines), default=0)
            num_tokens = max(0, fewest - place.start) * place.model.block_size
            place.row.pinned_tokens = min(num_tokens, place.row.shared_tokens)


def _new_row(prefix_id: str, model: Model, start: int, stop: int, uses: list[_Use]) -> Row:
    size = model.block_size
    return Row(
        prefix=prefix_id,
        parent=None,
        model=model.name,
        state="shared",
        first_block=start,
        first_token=start * size,
        blocks=stop - start,
        tokens=(stop - start) * size,
        shared_tokens=0,
        tenants=0,
        votes=0,
        borrowers=len(set[str]().union(*(use.borrowers for use in uses))),
        saved_tokens=size * sum(use.num_lent_blocks for use in uses),
        first_seen=min(use.first_seen for use in uses),
        last_seen=max(use.last_seen for use in uses),
    )


def _block_ids(place: Place) -> list[str]:
    return [block_id(place.ids, n).hex() for n in range(place.start, num_blocks(place.ids))]
