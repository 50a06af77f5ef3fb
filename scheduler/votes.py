"""Votes, and the promotions and withdrawals that follow from them.

A vote says that one account sent these leading blocks, and that the tiers cleared them in its own
prompt. It holds ids and no text, so it can be stored and can outlast the prompt. A node is promoted
when a vote brings it to `min_tenants` accounts: that vote's prompt supplies the text.
"""

from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from scheduler.bounded import Bounded
from scheduler.events import Event, Promoted, Withdrawn
from scheduler.request import Request
from scheduler.settings import SchedulerSettings
from scheduler.store import Store
from scheduler.tree import ID_BYTES, Node, PrefixTree, add_count, head, num_blocks
from serving_hooks.blocks import Model

_TABLE, _JUDGED_BY = "votes", "votes judged by"
_BYTES_PER_VOTE = 1500


class Vote(msgspec.Struct, frozen=True):
    account: str
    model: Model
    ids: bytes
    used_at: float
    first_used_at: float
    num_uses: int = 1

    @property
    def key(self) -> str:
        return _key(self.account, self.ids)


class Votes:
    def __init__(
        self, settings: SchedulerSettings, tree: PrefixTree, store: Store, events: list[Event]
    ) -> None:
        self.standing: Bounded[str, Vote] = Bounded(settings.max_held_bytes, settings.vote_seconds)
        self.num_changes = 0
        """Goes up with each promotion and withdrawal."""
        self._quorum = settings.min_tenants
        self._tree = tree
        self._store = store
        self._events = events

    def __iter__(self) -> Iterator[Vote]:
        return iter(self.standing)

    def restore(self, fingerprint: str) -> None:
        """Load the stored votes. They are void unless the same rules and weights cleared them."""
        rows = self._store.load(_TABLE)
        if self._store.load(_JUDGED_BY).get("fingerprint") != fingerprint.encode():
            self._store.delete(_TABLE, rows)
            rows = {}
        votes = [msgspec.msgpack.decode(row, type=Vote) for row in rows.values()]
        for vote in sorted(votes, key=lambda vote: vote.used_at):
            self._add(vote)
        self.note_judged_by(fingerprint)

    def note_judged_by(self, fingerprint: str) -> None:
        self._store.save(_JUDGED_BY, {"fingerprint": fingerprint.encode()})

    def cast(self, request: Request, now: float) -> None:
        """Vote for a request's cleared blocks. It replaces the account's votes for their heads."""
        model, ids = request.model, head(request.ids, request.num_cleared)
        ends = (_key(request.account, head(ids, stop)) for _, stop in self._tree.match(model, ids))
        earlier = list(filter(None, map(self.standing.get, ends)))
        first_used_at = min((vote.first_used_at for vote in earlier), default=now)
        num_uses = 1 + sum(vote.num_uses for vote in earlier)
        self._replace(earlier, Vote(request.account, model, ids, now, first_used_at, num_uses))
        self._promote(request)
        self.mark_checked(request)

    def add(self, vote: Vote) -> None:
        """A vote that no prompt backs, so it promotes nothing by itself."""
        if not self.standing.get(vote.key):
            self._replace([], vote)

    def mark_checked(self, request: Request) -> None:
        """Note that the present rules have cleared these blocks."""
        for node in (path := self._cleared_path(request)):
            node.is_checked, node.allowed = True, request.allowed
        self._tree.tidy(request.model, path)

    def cut(self, account: str, ids: bytes, limit: int, reason: str) -> None:
        """Shorten the account's vote for these blocks, if it still stands, to `limit` blocks."""
        if (vote := self.standing.get(_key(account, ids))) and limit < num_blocks(ids):
            if limit:
                self.add(replace(vote, ids=head(ids, limit)))
            self._remove(vote, reason)

    def cut_all(self, limit_of: Callable[[Vote], int], reason: str) -> None:
        """Shorten every vote to its limit. All limits are taken before the first cut."""
        for vote, limit in [(vote, limit_of(vote)) for vote in self]:
            self.cut(vote.account, vote.ids, limit, reason)

    def expire(self, now: float) -> None:
        while (key := self.standing.overdue(now)) and (vote := self.standing.get(key)):
            self._remove(vote, "expired")

    def _cleared_path(self, request: Request) -> list[Node]:
        return self._tree.insert(request.model, head(request.ids, request.num_cleared))

    def _promote(self, request: Request) -> None:
        """Give their text to those of a request's cleared blocks that now have a quorum."""
        model, path = request.model, self._cleared_path(request)
        new = [node for node in path if len(node.voters) >= self._quorum and not node.is_promoted]
        for node in new:
            node.tokens = request.tokens[model.num_bytes(node.start) : model.num_bytes(node.stop)]
        if new:
            ids, voters = head(request.ids, new[-1].stop), list(new[-1].voters)
            self._events.append(Promoted(model, ids, new[0].start, voters, request))
            self.num_changes += 1

    def _replace(self, earlier: list[Vote], vote: Vote) -> None:
        """The new vote is counted before the old ones go, so that no quorum is lost in between."""
        for old in earlier:
            self.standing.pop(old.key)
        self._add(vote)
        for old in earlier:
            self._count(old, -1, "expired")
        self._store.delete(_TABLE, [old.key for old in earlier])
        self._store.save(_TABLE, {vote.key: msgspec.msgpack.encode(vote)})

    def _add(self, vote: Vote) -> None:
        self.standing.add(
            vote.key, vote, vote.account, len(vote.ids) + _BYTES_PER_VOTE, vote.used_at
        )
        self._count(vote, 1, "")

    def _remove(self, vote: Vote, reason: str) -> None:
        self._count(self.standing.pop(vote.key), -1, reason)
        self._store.delete(_TABLE, [vote.key])

    def _count(self, vote: Vote, change: int, reason: str) -> None:
        path, lost = self._tree.insert(vote.model, vote.ids), list[Node]()
        for node in path:
            add_count(node.voters, vote.account, change)
            node.voted_at = max(node.voted_at, vote.used_at)
            if node.is_promoted and len(node.voters) < self._quorum:
                node.tokens = b""
                lost.append(node)
        if lost:
            ids = head(vote.ids, lost[-1].stop)
            self._events.append(Withdrawn(vote.model, ids, lost[0].start, reason))
            self.num_changes += 1
        self._tree.tidy(vote.model, path)


def _key(account: str, ids: bytes) -> str:
    """A vote's name in the store. The id of its last block stands for all before it."""
    return f"{account} {ids[-ID_BYTES:].hex()}"
