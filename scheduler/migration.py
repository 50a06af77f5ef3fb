"""Turns the promotions that version 1 of the detector's state holds into votes.

They are keyed hashes of single blocks, in no order. So each can only be read once a cleared prompt
shows which text it stands for.
"""

import hmac
from collections.abc import Iterator
from itertools import groupby, islice, takewhile

from scheduler.request import Request
from scheduler.store import Store
from scheduler.tree import head
from scheduler.votes import Vote

_TABLE = "promotions"


class StoredPromotions:
    def __init__(self, store: Store, fingerprint: str) -> None:
        self._store = store
        self._rows = store.load(_TABLE)
        self._key = (store.secret(_TABLE) + fingerprint).encode() if self._rows else b""

    def take_votes(self, request: Request, now: float) -> Iterator[Vote]:
        """The votes that had promoted this request's cleared blocks."""
        digests = islice(request.model.digests(request.tokens), request.num_cleared)
        marks = (hmac.digest(self._key, digest, "sha256")[:16].hex() for digest in digests)
        stop = 0
        for voters, blocks in groupby(takewhile(bool, map(self._rows.get, marks))):
            stop += len(list(blocks))
            for account in (voters or b"").decode().split():
                yield Vote(account, request.model, head(request.ids, stop), now, now)

    def drop(self) -> None:
        self._store.delete(_TABLE, self._rows)
        self._rows = {}
