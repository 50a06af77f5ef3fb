"""The prefixes that several voters have sent or the operator has declared, as rows with no text."""

import hmac
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from scheduler.declarations import Declared
from scheduler.demotions import Target
from scheduler.prefix_names import PrefixName, PrefixNames
from scheduler.prefix_state import State, find_obstacle
from scheduler.prefix_tree import Node
from serving_hooks.blocks import BYTES_PER_TOKEN, Digest
from serving_hooks.wire import Loan

if TYPE_CHECKING:
    from scheduler.scheduler import Scheduler

SortKey = Literal[
    "tokens", "tenants", "borrowers", "saved_tokens", "lost_savings", "first_seen", "last_seen"
]
_MAX_BORROWERS = 100_000
_DECLARED_HEAD_TOKENS = 64


@dataclass(slots=True)
class Row:
    prefix: str
    """Names its first block, so it stays the same however the prefix splits or grows."""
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
    """The voters that have sent it."""
    votes: int
    borrowers: int
    saved_tokens: int
    first_seen: float
    last_seen: float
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
    """`lost_tokens` for each voter but the first. What other tenants send is not known."""
    demotion: str | None = None


Source = list[Node] | Declared
"""What a row is made from."""


class PrefixList:
    def __init__(self, scheduler: "Scheduler", key: bytes) -> None:
        self._scheduler = scheduler
        self._tree = scheduler.tree
        self._key = b"prefix " + key
        self._names = PrefixNames(scheduler.store)

    def name_block(self, digest: Digest) -> str:
        """Keyed, so that whoever reads a log cannot test a guess at the text against it."""
        return hmac.digest(self._key, digest, "sha256")[:8].hex()

    def id_of(self, node: Node) -> str:
        node.id = node.id or next(self._ids([node]))
        return node.id

    def row_of(self, node: Node) -> str | None:
        """The id of the row that holds this node, if it is listed."""
        if not _is_listed(node):
            return None
        while (above := node.parent) and above.parent and _goes_on(above, _branches(above)):
            node = above
        return self.id_of(node)

    def count_loan(self, loan: Loan, count: int) -> None:
        if declared := self._scheduler.declarations.by_digest.get(loan.digest):
            self._credit(declared, loan.borrower, loan.num_blocks * count)
            return
        node, left = self._tree.promoted.get(loan.digest), loan.num_blocks
        in_node = node.digests.index(loan.digest) + 1 if node else 0
        while node and node.parent and left > 0:
            self._credit(node, loan.borrower, min(left, in_node) * count)
            left, node = left - in_node, node.parent
            in_node = node.stop - node.start

    def rows(self) -> list[Row]:
        """Each row comes before its branches, and the most sent first."""
        rows = [row for row, _ in self._listing()]
        for name, row in self._named(rows):
            row.name = name.text
        return rows

    def rename(self, prefix_id: str, text: str) -> bool:
        """With no text, the name is taken away. Returns whether a row has this id."""
        listing = list(self._listing())
        if (source := next((s for row, s in listing if row.prefix == prefix_id), None)) is None:
            return False
        for name, row in self._named(row for row, _ in listing):
            if row.prefix == prefix_id:
                self._names.remove(name)
        if text:
            self._names.add(text, self._ids(source) if isinstance(source, list) else [prefix_id])
        return True

    def given_name(self, prefix_id: str) -> str | None:
        name = self._names.by_block.get(prefix_id)
        return name.text if name else None

    def target(self, prefix_id: str) -> Target | None:
        """For a row's id, or any id in the audit log that lies within a row: the whole row."""
        chains = [nodes for nodes, _ in self._chains()]
        found = next((nodes for nodes in chains if self.id_of(nodes[0]) == prefix_id), None)
        for declared in self._scheduler.declarations:
            digests = list(declared.model.digests("", declared.tokens))
            # A row that ends within a declared prefix, or begins there, is not that prefix.
            is_other_row = found and (found[0].start or _forks_within(found[-1], len(digests)))
            if not is_other_row and prefix_id in map(self.name_block, digests):
                return Target(declared.tokens[: _DECLARED_HEAD_TOKENS * BYTES_PER_TOKEN])
        found = found or next((nodes for nodes in chains if prefix_id in self._ids(nodes)), None)
        return Target.of(found[0]) if found else None

    def first_blocks(self, account: str | None = None) -> set[Target]:
        """Of all that is held or declared, or of what one account has sent, voted for or lends."""
        if account is None:
            prefixes = self._scheduler.declarations
            declared = (Target(one.tokens[: one.model.num_bytes(1)]) for one in prefixes)
            return {*map(Target.of, self._tree.first_nodes()), *declared} - {Target(b"")}
        nodes = [request.tip for request in self._scheduler.held.of_account(account)]
        for node in self._tree.promoted_nodes():
            creators = (copy.creator for copies in node.copies.values() for copy in copies)
            nodes += [node] if account in node.restored_voters or account in creators else []
        return {Target.of(node.path()[0]) for node in nodes}

    def _listing(self) -> Iterator[tuple[Row, Source]]:
        """A declared prefix that voters send too is one row with theirs."""
        declared_until, by_row = Counter[Node](), dict[str, Declared]()
        to_wall = self._scheduler.wall_clock() - self._scheduler.clock()
        for declared in self._scheduler.declarations:
            model = declared.model
            lent = self._scheduler.declarations.less_demoted(model, declared.tokens)
            for node, stop in self._tree.match(model, "", lent):
                declared_until[node] = max(declared_until[node], stop)
            last, stop = next(reversed(self._tree.match(model, "", declared.tokens)), (None, 0))
            row_id = last and stop == model.num_blocks(declared.tokens) and self.row_of(last)
            if row_id and row_id not in by_row:
                by_row[row_id] = declared
            else:
                yield self._declared_row(declared, lent, to_wall), declared
        rows: dict[Node | None, Row] = {}
        for nodes, parent in self._chains():
            row = rows[nodes[0]] = self._row(nodes, declared_until, to_wall)
            if above := rows.get(parent):
                row.parent, row.depth = above.prefix, above.depth + 1
                above.branches += 1
            if twin := by_row.get(row.prefix):
                row.name, row.declared = twin.name, True
                row.borrowers = len(twin.borrowers.union(*(node.borrowers for node in nodes)))
                row.saved_tokens += twin.num_lent_blocks * twin.model.block_size
                row.first_seen = min(row.first_seen, twin.first_seen_at + to_wall)
                row.last_seen = max(row.last_seen, twin.last_seen_at + to_wall)
            yield row, nodes

    def _named(self, rows: Iterable[Row]) -> list[tuple[PrefixName, Row]]:
        """If a named row has split, its longest part keeps the name."""
        longest: dict[int, tuple[PrefixName, Row]] = {}
        for row in rows:
            name = self._names.by_block.get(row.prefix)
            if name and (name.serial not in longest or row.tokens > longest[name.serial][1].tokens):
                longest[name.serial] = name, row
        return list(longest.values())

    def _ids(self, nodes: list[Node]) -> Iterator[str]:
        digests = (digest for node in nodes for digest in node.digests or node.hash_blocks())
        return map(self.name_block, digests)

    def _chains(self) -> Iterator[tuple[list[Node], Node | None]]:
        """Each row's nodes, and the first node of the row from which it branches."""
        stack: list[tuple[Node, Node | None]] = [
            (node, None) for node in _listed(self._tree.first_nodes())
        ]
        while stack:
            first, parent = stack.pop()
            nodes = [first]
            while _goes_on(nodes[-1], branches := _branches(nodes[-1])):
                nodes += branches
            yield nodes, parent
            stack += [(child, first) for child in branches]

    def _row(self, nodes: list[Node], declared_until: Counter[Node], to_wall: float) -> Row:
        first, size = nodes[0], nodes[0].model.block_size
        shared_until, num_lent_blocks, last_seen_at = first.start, 0, 0.0
        for node in nodes:
            end = node.stop if node.is_promoted else declared_until.get(node, 0)
            shared_until = max(shared_until, end)
            num_lent_blocks += node.num_lent_blocks
            last_seen_at = max(last_seen_at, node.last_seen_at)
        row = Row(
            prefix=self.id_of(first),
            parent=None,
            model=first.model.name,
            state="shared",
            first_block=first.start,
            first_token=first.start * size,
            blocks=nodes[-1].stop - first.start,
            tokens=(nodes[-1].stop - first.start) * size,
            shared_tokens=(shared_until - first.start) * size,
            tenants=len(first.senders),
            votes=len(first.restored_voters.union(first.votes)),
            borrowers=len(set[str]().union(*[node.borrowers for node in nodes])),
            saved_tokens=num_lent_blocks * size,
            first_seen=first.first_seen_at + to_wall,
            last_seen=last_seen_at + to_wall,
        )
        if row.shared_tokens < row.tokens:
            self._explain(row, [node for node in nodes if node.stop > shared_until], shared_until)
        return row

    def _explain(self, row: Row, unshared: list[Node], shared_until: int) -> None:
        """A stop is shown even while the blocks before it still wait for votes."""
        for node in unshared:
            state, stop, row.demotion = find_obstacle(node, self._scheduler.demotions)
            if state == "demoted" or (node is unshared[0] and not row.shared_tokens):
                row.state = state
            if stop or row.demotion:
                row.stop_token = max(node.start, shared_until) * node.model.block_size
                if stop:
                    row.stopped_by, row.stopped_by_tier = stop.reason, stop.tier
                    row.lost_tokens = row.first_token + row.tokens - row.stop_token
                    row.lost_savings = row.lost_tokens * (len(node.senders) - 1)
                return

    def _declared_row(self, declared: Declared, lent: bytes, to_wall: float) -> Row:
        model = declared.model
        found = self._scheduler.demotions.find(model, declared.tokens)
        num_blocks = model.num_blocks(declared.tokens)
        last = next(model.digests("", declared.tokens, max(0, num_blocks - 1)), declared.tokens)
        return Row(
            prefix=self.name_block(last),
            parent=None,
            model=model.name,
            state="demoted" if found else "shared",
            first_block=0,
            first_token=0,
            blocks=num_blocks,
            tokens=num_blocks * model.block_size,
            shared_tokens=model.num_blocks(lent) * model.block_size,
            tenants=0,
            votes=0,
            borrowers=len(declared.borrowers),
            saved_tokens=declared.num_lent_blocks * model.block_size,
            first_seen=declared.first_seen_at + to_wall,
            last_seen=declared.last_seen_at + to_wall,
            name=declared.name,
            declared=True,
            stop_token=found[0] * model.block_size if found else None,
            demotion=found[1].id if found else None,
        )

    def _credit(self, lender: Node | Declared, borrower: str, num_blocks: int) -> None:
        lender.num_lent_blocks += num_blocks
        lender.last_seen_at = self._scheduler.clock()
        if len(lender.borrowers) < _MAX_BORROWERS:
            lender.borrowers.add(borrower)


def _is_listed(node: Node) -> bool:
    return len(node.senders) > 1 or node.is_wanted


def _listed(nodes: Iterable[Node]) -> list[Node]:
    """The most sent last."""
    return sorted(filter(_is_listed, nodes), key=lambda node: len(node.senders))


def _branches(node: Node) -> list[Node]:
    return _listed(node.children.values()) if node.children else []


def _goes_on(node: Node, branches: list[Node]) -> bool:
    """A row goes on into a node's one listed child, if most of its senders do."""
    return len(branches) == 1 and 2 * len(branches[0].senders) > len(node.senders)


def _forks_within(last: Node, num_blocks: int) -> bool:
    return last.stop < num_blocks and bool(_branches(last))
