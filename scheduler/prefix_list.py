"""The prefixes that several voters have sent or the operator has declared, as rows with no text."""

import hmac
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Literal

from scheduler.declarations import Declared
from scheduler.demotions import Target
from scheduler.prefix_tree import Node
from scheduler.request import Status
from serving_hooks.blocks import BYTES_PER_TOKEN, Digest
from serving_hooks.wire import Loan

if TYPE_CHECKING:
    from scheduler.scheduler import Scheduler

State = Literal["shared", "waiting", "reading", "stopped", "demoted"]
_SAMPLE = 16
_MAX_BORROWERS = 100_000
_DECLARED_HEAD_TOKENS = 64


@dataclass
class Row:
    prefix: str
    """Names its first block, so it stays the same however the prefix splits or grows."""
    parent: str | None
    """The row from whose end this one branches."""
    model: str
    state: State
    first_block: int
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
    name: str | None = None
    declared: bool = False
    stopped_by: str | None = None
    """A rule's id or a tier's label."""
    lost_tokens: int = 0
    """What each borrower would gain without that stop."""
    demotion: str | None = None


class PrefixList:
    def __init__(self, scheduler: "Scheduler", key: bytes) -> None:
        self._scheduler = scheduler
        self._tree = scheduler.tree
        self._key = b"prefix " + key

    def name_block(self, digest: Digest) -> str:
        """Keyed, so that whoever reads a log cannot test a guess at the text against it."""
        return hmac.digest(self._key, digest, "sha256")[:8].hex()

    def id_of(self, node: Node) -> str:
        node.id = node.id or self.name_block(next(node.hash_blocks()))
        return node.id

    def count_loan(self, loan: Loan, count: int) -> None:
        if declared := self._scheduler.declarations.by_digest.get(loan.digest):
            declared.last_seen_at = self._scheduler.clock()
            _credit(declared, loan.borrower, loan.num_blocks * count)
            return
        node, left = self._tree.promoted.get(loan.digest), loan.num_blocks
        in_node = node.digests.index(loan.digest) + 1 if node else 0
        while node and node.parent and left > 0:
            _credit(node, loan.borrower, min(left, in_node) * count)
            left, node = left - in_node, node.parent
            in_node = node.stop - node.start

    def rows(self) -> list[Row]:
        """Each row comes before its branches, and the most sent first."""
        declared_until, ends, rows = Counter[Node](), {}, []
        for declared in self._scheduler.declarations:
            model = declared.model
            lent = self._scheduler.declarations.less_demoted(model, declared.tokens)
            for node, stop in self._tree.match(model, "", lent):
                declared_until[node] = max(declared_until[node], stop)
            last, stop = next(reversed(self._tree.match(model, "", declared.tokens)), (None, 0))
            if last and _is_listed(last) and stop == model.num_blocks(declared.tokens):
                ends[last] = declared
            else:
                rows.append(self._declared_row(declared, lent))
        for nodes, parent in self._chains():
            rows.append(row := self._row(nodes, parent, declared_until))
            for declared in filter(None, map(ends.get, nodes)):
                row.name, row.declared = declared.name, True
                row.borrowers = len(nodes[0].borrowers | declared.borrowers)
                row.saved_tokens += declared.num_lent_blocks * declared.model.block_size
        return rows

    def target(self, prefix_id: str) -> Target | None:
        """For a row's id, or any id in the audit log that lies within a row: the whole row."""
        for declared in self._scheduler.declarations:
            if prefix_id in map(self.name_block, declared.model.digests("", declared.tokens)):
                return Target(declared.tokens[: _DECLARED_HEAD_TOKENS * BYTES_PER_TOKEN])
        chains = [nodes for nodes, _ in self._chains()]
        by_first_block = (nodes for nodes in chains if self.id_of(nodes[0]) == prefix_id)
        by_any_block = (
            nodes
            for nodes in chains
            for node in nodes
            if prefix_id in map(self.name_block, node.digests or node.hash_blocks())
        )
        found = next(by_first_block, None) or next(by_any_block, None)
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

    def _chains(self) -> Iterator[tuple[list[Node], Node | None]]:
        """A row goes on into a node's one listed child, if most of its senders do."""
        stack: list[tuple[Node, Node | None]] = [
            (node, None) for node in _listed(self._tree.first_nodes())
        ]
        while stack:
            first, parent = stack.pop()
            nodes, children = [first], _listed(first.children.values())
            while len(children) == 1 and 2 * len(children[0].senders) > len(nodes[-1].senders):
                nodes += children
                children = _listed(children[0].children.values())
            yield nodes, parent
            stack += ((child, first) for child in children)

    def _row(self, nodes: list[Node], parent: Node | None, declared_until: Counter[Node]) -> Row:
        first, size = nodes[0], nodes[0].model.block_size
        ends = (node.stop if node.is_promoted else declared_until[node] for node in nodes)
        shared_until = max(first.start, *ends)
        row = Row(
            prefix=self.id_of(first),
            parent=self.id_of(parent) if parent else None,
            model=first.model.name,
            state="shared",
            first_block=first.start,
            blocks=nodes[-1].stop - first.start,
            tokens=(nodes[-1].stop - first.start) * size,
            shared_tokens=(shared_until - first.start) * size,
            tenants=len(first.senders),
            votes=len(first.restored_voters.union(first.votes)),
            borrowers=len(first.borrowers),
            saved_tokens=sum(node.num_lent_blocks for node in nodes) * size,
            first_seen=self._wall_time(first.first_seen_at),
            last_seen=self._wall_time(first.last_seen_at),
        )
        if unshared := next((node for node in nodes if node.stop > shared_until), None):
            state = self._explain(row, unshared)
            row.state = "shared" if row.shared_tokens and state != "demoted" else state
            row.lost_tokens = row.tokens - row.shared_tokens if row.stopped_by else 0
        return row

    def _explain(self, row: Row, node: Node) -> State:
        """Why this node is not shared."""
        found = self._scheduler.demotions.find(node.model, node.prefix())
        if found and found[0] < node.stop:
            row.demotion = found[1].id
            return "demoted"
        if node.is_wanted:
            return "reading"
        senders = [node.senders.newest(one) for one in islice(reversed(node.senders), _SAMPLE)]
        stops = (request.stop for request in senders)
        if reasons := Counter(s.reason for s in stops if s and s.num_blocks < node.stop):
            row.stopped_by = reasons.most_common(1)[0][0]
            return "stopped"
        return "waiting" if all(one.status is Status.IDLE for one in senders) else "reading"

    def _declared_row(self, declared: Declared, lent: bytes) -> Row:
        model = declared.model
        found = self._scheduler.demotions.find(model, declared.tokens)
        digests = list(model.digests("", declared.tokens)) or [declared.tokens]
        return Row(
            prefix=self.name_block(digests[-1]),
            parent=None,
            model=model.name,
            state="demoted" if found else "shared",
            first_block=0,
            blocks=model.num_blocks(declared.tokens),
            tokens=model.num_blocks(declared.tokens) * model.block_size,
            shared_tokens=model.num_blocks(lent) * model.block_size,
            tenants=0,
            votes=0,
            borrowers=len(declared.borrowers),
            saved_tokens=declared.num_lent_blocks * model.block_size,
            first_seen=self._wall_time(declared.first_seen_at),
            last_seen=self._wall_time(declared.last_seen_at),
            name=declared.name,
            declared=True,
            demotion=found[1].id if found else None,
        )

    def _wall_time(self, time: float) -> float:
        return self._scheduler.wall_clock() - (self._scheduler.clock() - time)


def _is_listed(node: Node) -> bool:
    return len(node.senders) > 1 or node.is_wanted


def _listed(nodes: Iterable[Node]) -> list[Node]:
    """The most sent last."""
    return sorted(filter(_is_listed, nodes), key=lambda node: len(node.senders))


def _credit(lender: Node | Declared, borrower: str, num_blocks: int) -> None:
    lender.num_lent_blocks += num_blocks
    if len(lender.borrowers) < _MAX_BORROWERS:
        lender.borrowers.add(borrower)
