"""Votes, and the promotions and withdrawals that follow from them.

A node is *wanted* while `min_tenants` accounts hold it, and *promoted* while as many vote for it.
Votes count only on wanted nodes, and are dropped when a node stops being wanted. Without that, a
victim's prompt would leave a trace even after Tier 2 had found it private: it would have got a
prober's guess judged early.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from scheduler.prefix_tree import ClearedCopy, Node, PrefixTree
from scheduler.request import Request
from scheduler.selection import Selection, adds_copy
from serving_hooks.blocks import Digest, Model

MAX_COPIES = 4


@dataclass(frozen=True, slots=True)
class Promotion:
    digests: Sequence[Digest]
    voters: Sequence[str]
    waited_seconds: float | None
    """Since the last of the voters' prompts could be judged. None if it was restored."""


@dataclass(frozen=True, slots=True)
class Offer:
    """What engines may lend of a node. It replaces any earlier offer."""

    model: Model
    digests: Sequence[Digest]
    copies: Mapping[str, Sequence[ClearedCopy]]
    barred: frozenset[str]
    engines: Sequence[str] | None
    """Which to tell. None for all of that model."""

    @classmethod
    def of(cls, node: Node, engines: Sequence[str] | None) -> "Offer":
        return cls(node.model, node.digests, dict(node.copies), node.barred, engines)


@dataclass(frozen=True, slots=True)
class Withdrawal:
    model: Model
    digests: Sequence[Digest]
    reason: str
    is_first: bool
    """False if the node before it went at the same time."""


Change = Promotion | Offer | Withdrawal


class Votes:
    def __init__(
        self, tree: PrefixTree, selection: Selection, min_tenants: int, clock: Callable[[], float]
    ) -> None:
        self._tree = tree
        self._selection = selection
        self._min_tenants = min_tenants
        self._clock = clock
        self._changes: list[Change] = []
        self._last_serial = 0

    def take_changes(self) -> list[Change]:
        changes, self._changes = self._changes, []
        return changes

    def note_arrival(self, request: Request) -> None:
        """For a new request, and for each new turn of one."""
        self._last_serial = request.serial
        for node in takewhile(lambda node: node.is_wanted, request.tip.path()):
            for requests in (node.holders, node.votes):
                if requests.has(request):
                    requests.add(request)
            # An engine that computed a promoted node may have lost the grant.
            if node.is_promoted and node.stop > request.num_cached_blocks:
                self._changes.append(Offer.of(node, [request.engine]))

    def hold(self, request: Request, reason: str) -> None:
        """Make it a holder of its open blocks and of no others. `reason` is for a withdrawal."""
        old_tip = request.held_tip
        self._tree.split(request.tip, request.borrowed_until)
        request.held_tip = self._tree.split(request.tip, request.num_open_blocks)
        if request.held_tip.stop < old_tip.stop:
            self._drop(request, old_tip, reason, keep_copies=False)
        else:
            for node in request.held_tip.path():
                if node.start >= old_tip.stop:
                    node.holders.add(request)
                    self._review(node)
            self._selection.consider(request)
        self._tree.merge(old_tip)

    def clear(self, request: Request, num_blocks: int) -> None:
        """The tiers found nothing private in these leading blocks of this prompt."""
        for node in self._tree.split(request.held_tip, num_blocks).path():
            if not node.is_wanted:
                return
            is_new = not node.votes.has(request)
            has_own_copy = node.start >= request.borrowed_until
            has_new_copy = has_own_copy and (is_new or adds_copy(request, node))
            node.votes.add(request)
            if has_new_copy:
                self._add_copy(node, request)
            self._review(node, engines=[request.engine] if has_new_copy else [])

    def release(self, request: Request) -> None:
        """Its votes go with it. Its copies last as long as their promotion."""
        old_tip, path = request.held_tip, request.tip.path()
        request.held_tip = self._tree.split(old_tip, 0)
        for node in path:
            node.senders.discard(request)
        self._drop(request, old_tip, "expired", keep_copies=True)
        self.drop_restored((node for node in path if not node.senders), "expired")
        self._tree.prune(request.tip)

    def restore(self, node: Node, voters: frozenset[str]) -> None:
        node.restored_voters = voters
        self._review(node)

    def drop_restored(self, nodes: Iterable[Node], reason: str) -> None:
        """From these nodes, and all after them."""
        stack = list(nodes)[::-1]
        while stack:
            if (node := stack.pop()).restored_voters:
                node.restored_voters = frozenset()
                self._review(node, reason)
                stack.extend(node.children.values())

    def drop_unbacked(self) -> None:
        """For a change of rules: a vote or copy whose prompt is gone cannot be checked again."""
        self.drop_restored(self._tree.wanted_nodes(), "rules")
        for node in self._tree.promoted_nodes():
            self._review(node, engines=_keep_copies(node, lambda copy: copy.source is not None))

    def forget_engine(self, engine: str) -> None:
        for node in self._tree.wanted_nodes():
            node.copies.pop(engine, None)
            node.seeded_at.pop(engine, None)

    def _drop(self, request: Request, old_tip: Node, reason: str, *, keep_copies: bool) -> None:
        dropped = [node for node in old_tip.path() if node.start >= request.held_tip.stop]
        for node in dropped:
            for requests in (node.holders, node.selected, node.votes):
                requests.discard(request)
            if not keep_copies:
                self._review(node, reason, _keep_copies(node, lambda c: c.source is not request))
                continue
            if copies := node.copies.get(request.engine):
                node.copies[request.engine] = tuple(
                    replace(copy, source=None) if copy.source is request else copy
                    for copy in copies
                )
            self._review(node, reason)
        self._selection.fill(dropped)

    def _add_copy(self, node: Node, request: Request) -> None:
        new = ClearedCopy(request.account, request.keys_of(node), self._last_serial, request)
        others = (copy for copy in node.copies.get(request.engine, ()) if copy.keys != new.keys)
        node.copies[request.engine] = (new, *others)[:MAX_COPIES]

    def _review(self, node: Node, reason: str = "expired", engines: Sequence[str] = ()) -> None:
        """Bring a node's state in line with its votes, after its parent's. Tell `engines`."""
        quorum, restored = self._min_tenants, node.restored_voters
        node.is_wanted = len(node.holders) >= quorum or bool(restored)
        if not node.is_wanted:
            node.votes.clear()
        # A prompt that has not been read may hold a secret here, so it alone restores nothing.
        if len(node.votes) < (1 if restored else quorum):
            if node.is_promoted:
                self._withdraw(node, reason)
            _keep_copies(node, lambda copy: copy.source is not None and node.votes.has(copy.source))
            return

        voters = restored.union(node.votes) if len(node.votes) <= quorum else frozenset()
        barred = voters if len(voters) == quorum else frozenset()
        if not node.is_promoted or barred != node.barred:
            node.barred = barred
            if not node.is_promoted:
                self._promote(node)
            self._changes.append(Offer.of(node, None))
        elif engines:
            self._changes.append(Offer.of(node, engines))

    def _promote(self, node: Node) -> None:
        node.digests = list(node.hash_blocks())
        self._tree.promoted.update(dict.fromkeys(node.digests, node))
        times = [request.eligible_at for requests in node.votes.values() for request in requests]
        waited = None if node.restored_voters else self._clock() - max(times)
        voters = sorted(node.restored_voters) or list(node.votes)
        self._changes.append(Promotion(node.digests, voters, waited))

    def _withdraw(self, node: Node, reason: str) -> None:
        for digest in node.digests:
            del self._tree.promoted[digest]
        is_first = not node.start or bool(node.parent and node.parent.is_promoted)
        self._changes.append(Withdrawal(node.model, node.digests, reason, is_first))
        node.digests = []
        node.seeded_at.clear()
        self.drop_restored(node.children.values(), reason)


def _keep_copies(node: Node, keep: Callable[[ClearedCopy], bool]) -> list[str]:
    """Returns the engines that lost one."""
    changed = [engine for engine, copies in node.copies.items() if not all(map(keep, copies))]
    for engine in changed:
        node.copies[engine] = tuple(filter(keep, node.copies[engine]))
    return changed
