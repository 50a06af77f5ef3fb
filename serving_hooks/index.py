"""The visibility index: which promoted blocks may be lent, to whom, and from which copies."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import count, islice, repeat
from typing import Any
from weakref import WeakValueDictionary

from serving_hooks.blocks import Digest, Key
from serving_hooks.wire import Grant

Entry = tuple[Grant, int]
"""A grant, and the block's position in it."""

GONE = b""
"""Replaces a digest in its grant once the entry is gone, so that a reader can trust the grant."""
_MAX_BORROWERS = 50_000
_MAX_LOANS_PER_BORROWER = 4


class VisibilityIndex:
    """When it is full the oldest grants go. They are granted again when a voter misses them."""

    def __init__(self, max_blocks: int) -> None:
        self.entries: dict[Digest, Entry] = {}
        self.lapsed: OrderedDict[Digest, Entry] = OrderedDict()
        """No longer vouched for. Only a scope that has borrowed one of them may still read it."""
        self.seeded: OrderedDict[Digest, Key] = OrderedDict()
        """SafeKV's own copies. One is lent only while its block is."""
        self._max_blocks = max_blocks
        self._grants: OrderedDict[int, Grant] = OrderedDict()
        self._loans: OrderedDict[Key, list[frozenset[Digest]]] = OrderedDict()
        self._loans_by_end: WeakValueDictionary[Digest, frozenset[Digest]] = WeakValueDictionary()

    def add(self, grants: Iterable[Grant]) -> None:
        entries = self.entries
        for sent in grants:
            grant = Grant(sent.digests.copy(), sent.copies, sent.barred)
            if not entries.keys().isdisjoint(sent.digests):
                for digest in sent.digests:
                    self._pop(digest)
            entries.update(zip(sent.digests, zip(repeat(grant), count()), strict=False))
            if sent.digests:
                self._grants[id(grant)] = grant
            while len(entries) > self._max_blocks:
                for digest in self._grants.popitem(last=False)[1].digests:
                    entries.pop(digest, None)

    def remove(self, digests: Iterable[Digest]) -> None:
        for digest in digests:
            self._pop(digest)
            self.lapsed.pop(digest, None)

    def lapse(self, digests: Iterable[Digest]) -> None:
        for digest in digests:
            # A grant with no copy yet must not hide the copies that were lent before it.
            if (entry := self._pop(digest)) and (entry[0].copies or digest not in self.lapsed):
                self.lapsed[digest] = entry
        _trim(self.lapsed, self._max_blocks)

    def clear(self) -> None:
        self.entries.clear()
        self.lapsed.clear()
        self._grants.clear()

    def add_seeded(self, blocks: Iterable[tuple[Digest, Key]]) -> None:
        for digest, key in blocks:
            self.seeded[digest] = key
            self.seeded.move_to_end(digest)
        _trim(self.seeded, self._max_blocks)

    def note_loan(self, borrower: Key, last: Digest, digests: Iterable[Digest]) -> None:
        """`borrower` is the scope's own key for its first block, where `digests` start too."""
        if (loan := self._loans_by_end.get(last)) is None:
            loan = self._loans_by_end[last] = frozenset(digests)
        others = (other for other in self._loans.pop(borrower, ()) if other is not loan)
        self._loans[borrower] = [loan, *islice(others, _MAX_LOANS_PER_BORROWER - 1)]
        _trim(self._loans, _MAX_BORROWERS)

    def has_borrowed(self, borrower: Key, digest: Digest) -> bool:
        return any(digest in loan for loan in self._loans.get(borrower, ()))

    def forget_loans(self) -> None:
        self._loans.clear()

    def _pop(self, digest: Digest) -> Entry | None:
        if entry := self.entries.pop(digest, None):
            grant, position = entry
            grant.digests[position] = GONE
            if not any(grant.digests):
                del self._grants[id(grant)]
        return entry


def _trim(oldest_first: OrderedDict[bytes, Any], max_size: int) -> None:
    while len(oldest_first) > max_size:
        oldest_first.popitem(last=False)
