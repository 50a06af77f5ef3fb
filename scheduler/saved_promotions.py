"""Promotions that outlast a restart: a keyed hash of each block, with its voters.

A promotion comes back once one voter's prompt that holds it has been cleared. The hashes are keyed
by the rules and weights too, so that nothing is restored once those have changed.
"""

import hmac
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, takewhile

from scheduler.request import Request
from scheduler.store import Store
from serving_hooks.blocks import Digest

_TABLE = "promotions"


class SavedPromotions:
    def __init__(self, store: Store, fingerprint: str) -> None:
        self._store = store
        self._secret = store.secret("promotions")
        self._key = (self._secret + fingerprint).encode()
        self._unclaimed = store.load(_TABLE)
        self._saved: set[str] = set()

    def add(self, digests: Sequence[Digest], voters: Iterable[str]) -> None:
        rows = dict.fromkeys(map(self._mark, digests), " ".join(voters).encode())
        for mark in rows:
            self._unclaimed.pop(mark, None)
        self._saved.update(rows)
        self._store.save(_TABLE, rows)

    def remove(self, digests: Sequence[Digest]) -> None:
        self._saved.difference_update(marks := list(map(self._mark, digests)))
        self._store.delete(_TABLE, marks)

    def drop_unclaimed(self, voter: str | None = None) -> None:
        """All that no prompt has brought back yet, or one voter's."""
        rows = self._unclaimed.items()
        marks = [mark for mark, voters in rows if voter is None or voter.encode() in voters]
        for mark in marks:
            del self._unclaimed[mark]
        self._store.delete(_TABLE, marks)

    def reset(self, fingerprint: str) -> None:
        self.drop_unclaimed()
        self._store.delete(_TABLE, self._saved)
        self._key, self._saved = (self._secret + fingerprint).encode(), set()

    def find(self, request: Request) -> Iterator[tuple[int, frozenset[str]]]:
        """Where each saved run ends that goes on from this request's promoted blocks."""
        if not self._unclaimed:
            return
        tip = request.tip
        stop = max((node.stop for node in tip.path() if node.is_promoted), default=0)
        last = tip.stop if request.demoted_from is None else request.demoted_from
        digests = islice(tip.model.digests(tip.adapter, tip.prefix(), stop), max(0, last - stop))
        rows = (self._unclaimed.get(self._mark(digest), b"") for digest in digests)
        for voters, blocks in groupby(takewhile(bool, rows)):
            stop += len(list(blocks))
            yield stop, frozenset(voters.decode().split())

    def _mark(self, digest: Digest) -> str:
        return hmac.digest(self._key, digest, "sha256")[:16].hex()
