"""Demotions that stand until they end or are lifted. They name text by keyed hashes alone."""

import hmac
import secrets
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import msgspec

from scheduler.prefix_tree import Node
from scheduler.store import Store
from serving_hooks.blocks import BYTES_PER_TOKEN, Model

Kind = Literal["prefix", "content", "tenant", "all"]
_TABLE, _LAST = "demotions", "last demotion"


class Target(NamedTuple):
    """Any prompt that has `tokens` from its token number `start` on is private from there.

    What comes before is left out, since a chat template may print the day's date there.
    """

    tokens: bytes
    start: int = 0

    @classmethod
    def of(cls, node: Node) -> "Target":
        """This node and all that follows it."""
        return cls(node.first_block, node.model.num_bytes(node.start) // BYTES_PER_TOKEN)


class Demotion(msgspec.Struct, frozen=True):
    id: str
    kind: Kind
    subject: str
    """A prefix's id or an account, where there is one."""
    reason: str
    created_at: float
    until: float | None
    marks: list[tuple[int, int, bytes]]
    """For each target: its `start`, its length in bytes, and its keyed hash."""


class Demotions:
    def __init__(self, store: Store, wall_clock: Callable[[], float]) -> None:
        self._store = store
        self._wall_clock = wall_clock
        self._key = store.secret("demotions").encode()
        rows = store.load(_TABLE).values()
        self.by_id = {
            one.id: one for one in (msgspec.msgpack.decode(row, type=Demotion) for row in rows)
        }
        self.last_id = store.load(_LAST).get("id", b"").decode()
        """Kept after it has ended, for an engine that was out of reach all the while."""
        self._index()

    def add(
        self,
        kind: Kind,
        subject: str,
        reason: str,
        targets: Iterable[Target],
        seconds: float | None,
    ) -> Demotion:
        marks = {(one.start, len(one.tokens), self._mark(one.tokens)) for one in targets}
        now = self._wall_clock()
        until = None if seconds is None else now + seconds
        demotion = Demotion(secrets.token_hex(4), kind, subject, reason, now, until, sorted(marks))
        self.by_id[demotion.id], self.last_id = demotion, demotion.id
        self._store.save(_LAST, {"id": demotion.id.encode()})
        self._store.save(_TABLE, {demotion.id: msgspec.msgpack.encode(demotion)})
        self._index()
        return demotion

    def remove(self, demotion_ids: list[str]) -> None:
        for demotion_id in demotion_ids:
            del self.by_id[demotion_id]
        self._store.delete(_TABLE, demotion_ids)
        self._index()

    def ended(self) -> list[str]:
        now = self._wall_clock()
        return [one.id for one in self.by_id.values() if one.until is not None and one.until <= now]

    def find(self, model: Model, tokens: bytes, account: str = "") -> tuple[int, Demotion] | None:
        """The first block of this prompt that is demoted, and by what."""
        if demotion := self._by_account.get(account):
            return 0, demotion
        for (start, length), marks in self._by_place.items():
            offset = start * BYTES_PER_TOKEN
            if offset >= len(tokens):
                break
            if demotion := marks.get(self._mark(tokens[offset : offset + length])):
                return model.num_blocks(tokens[:offset]), demotion
        return None

    def _mark(self, tokens: bytes) -> bytes:
        return hmac.digest(self._key, tokens, "sha256")[:16]

    def _index(self) -> None:
        demotions = self.by_id.values()
        self._by_account = {one.subject: one for one in demotions if one.kind == "tenant"}
        by_place: dict[tuple[int, int], dict[bytes, Demotion]] = {}
        for demotion in demotions:
            for start, length, mark in demotion.marks:
                by_place.setdefault((start, length), {})[mark] = demotion
        self._by_place = dict(sorted(by_place.items()))
