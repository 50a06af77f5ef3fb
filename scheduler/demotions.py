"""The demotions that stand.

Each knows its texts by keyed hashes alone, and covers every prompt that begins with one of them.
"""

import hmac
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec

from scheduler.prompt_text import text_of
from scheduler.store import Store
from serving_hooks.blocks import BYTES_PER_TOKEN, Model
from serving_hooks.vocabulary import Vocabulary

Kind = Literal["prefix", "content", "tenant", "all"]
_TABLE, _LAST = "demotions", "last demotion"
_MOST_BYTES_STEPPED_BACK = 64
"""A declared prefix ends a little before its text does, since what follows may change a token."""


class Target(NamedTuple):
    """A text to demote."""

    tokens: bytes
    text: bytes = b""
    """The same as `text_of` gives it, where that is known."""
    start: int = 0
    """The token from which a covered prompt is private."""
    offset: int = 0
    """The token at which `tokens` stand in a prompt, if not at its beginning."""


class Demotion(msgspec.Struct, frozen=True):
    id: str
    kind: Kind
    subject: str
    """A prefix's id or an account, where there is one."""
    reason: str
    created_at: float
    until: float | None
    marks: list[tuple[int, int, bytes]]
    """For each run of tokens: its offset in a prompt, its length in bytes, and its keyed hash."""
    texts: list[tuple[int, bytes]] = []
    """For each text with its dates blanked: its length, and its keyed hash."""
    short_texts: list[bytes] = []
    """The hashes of each text less its last few bytes, to match a declared prefix whole."""
    blocks: bytes = b""
    """The ids of a prefix whose text the detector did not hold."""
    start: int = 0
    """The token from which a covered prompt is private, unless a mark's offset is later."""
    spares_declared: bool = False
    declared: list[str] | None = None
    """For `all`: the names that were declared at the detector."""


class Covered(NamedTuple):
    start: int
    """The first block that is demoted."""
    demotion: Demotion


_Marks = dict[int, dict[bytes, list[Demotion]]]
"""Demotions by the length of a text, from the shortest, and then by its hash."""


class Demotions:
    def __init__(
        self, store: Store, vocabularies: Mapping[bytes, Vocabulary], clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._vocabularies = vocabularies
        self._clock = clock
        self._key = store.secret("demotions").encode()
        stored = (msgspec.msgpack.decode(row, type=Demotion) for row in store.load(_TABLE).values())
        self.by_id = {one.id: one for one in stored}
        self.last_id = store.load(_LAST).get("id", b"").decode()
        """Kept after it has ended, for an engine that was out of reach all the while."""
        self._index()

    def text_of(self, model: Model, tokens: bytes) -> bytes:
        return text_of(tokens, self._vocabularies.get(model.vocabulary))

    def add(
        self,
        kind: Kind,
        subject: str,
        reason: str,
        targets: Iterable[Target],
        seconds: float | None,
        blocks: bytes = b"",
        declared: list[str] | None = None,
    ) -> Demotion:
        targets, now = list(targets), self._clock()
        texts = {one.text for one in targets if one.text}
        cuts = range(1, _MOST_BYTES_STEPPED_BACK) if kind == "content" else ()
        demotion = Demotion(
            id=secrets.token_hex(4),
            kind=kind,
            subject=subject,
            reason=reason,
            created_at=now,
            until=None if seconds is None else now + seconds,
            marks=[(t.offset, len(t.tokens), self._mark(t.tokens)) for t in targets if t.tokens],
            texts=[(len(text), self._mark(text)) for text in texts],
            short_texts=[self._mark(text[:-n]) for text in texts for n in cuts if n < len(text)],
            blocks=blocks,
            start=min((one.start for one in targets), default=0),
            spares_declared=kind == "tenant" or reason != "operator",
            declared=declared,
        )
        self.by_id[demotion.id], self.last_id = demotion, demotion.id
        self._store.save(_LAST, {"id": demotion.id.encode()})
        self._store.save(_TABLE, {demotion.id: msgspec.msgpack.encode(demotion)})
        self._index()
        return demotion

    def remove(self, demotion_id: str) -> None:
        del self.by_id[demotion_id]
        self._store.delete(_TABLE, [demotion_id])
        self._index()

    def ended(self) -> list[str]:
        now = self._clock()
        return [one.id for one in self.by_id.values() if one.until is not None and one.until <= now]

    def find(self, model: Model, tokens: bytes, ids: bytes, account: str = "") -> Covered | None:
        """The earliest demotion in a prompt, or in promoted text."""
        if demotion := self._by_account.get(account):
            return Covered(0, demotion)
        return _earliest(model, self._matches(model, tokens, ids))

    def find_declared(
        self, model: Model, tokens: bytes, ids: bytes, name: str | None
    ) -> Covered | None:
        """The same in a declared prefix. One of an engine's own file has no `name`."""
        matches = list(self._matches(model, tokens, ids))
        whole = self._mark(self.text_of(model, tokens)) if self._texts else b""
        for one in self.by_id.values():
            is_listed = one.declared is not None and (name is None or name in one.declared)
            if is_listed or whole in one.short_texts:
                matches.append((0, one))
        return _earliest(model, (match for match in matches if not match[1].spares_declared))

    def _matches(self, model: Model, tokens: bytes, ids: bytes) -> Iterator[tuple[int, Demotion]]:
        """Each demotion that covers a text, with the token from which it does."""
        for offset, marks in self._marks.items():
            for demotion in self._heads_in(tokens[offset * BYTES_PER_TOKEN :], marks):
                yield max(offset, demotion.start), demotion
        if self._texts:
            for demotion in self._heads_in(self.text_of(model, tokens), self._texts):
                yield demotion.start, demotion
        for demotion in self.by_id.values():
            if demotion.blocks and ids.startswith(demotion.blocks):
                yield demotion.start, demotion

    def _heads_in(self, text: bytes, marks: _Marks) -> Iterator[Demotion]:
        """The demotions of the texts with which this one begins. It is hashed only once."""
        running, num_hashed = hmac.new(self._key, digestmod="sha256"), 0
        for length, by_hash in marks.items():
            if length > len(text):
                return
            running.update(text[num_hashed:length])
            num_hashed = length
            yield from by_hash.get(running.digest()[:16], ())

    def _mark(self, text: bytes) -> bytes:
        return hmac.digest(self._key, text, "sha256")[:16]

    def _index(self) -> None:
        demotions = self.by_id.values()
        self._by_account = {one.subject: one for one in demotions if one.kind == "tenant"}
        self._marks: dict[int, _Marks] = {}
        self._texts: _Marks = {}
        entries = [
            (length, mark, one, self._marks.setdefault(offset, {}))
            for one in demotions
            for offset, length, mark in one.marks
        ]
        entries += [(*text, one, self._texts) for one in demotions for text in one.texts]
        for length, mark, demotion, marks in sorted(entries, key=lambda entry: entry[0]):
            marks.setdefault(length, {}).setdefault(mark, []).append(demotion)


def _earliest(model: Model, matches: Iterable[tuple[int, Demotion]]) -> Covered | None:
    if first := min(matches, key=lambda match: match[0], default=None):
        return Covered(max(0, first[0] - model.lookahead) // model.block_size, first[1])
    return None
