"""The visibility index: which blocks may be lent, to whom, and from which copies."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from serving_hooks.blocks import Digest
from serving_hooks.mailbox import Delivery
from serving_hooks.wire import Grant, Promote

Entry = tuple[Grant, int]
"""A grant, and the block's position in it."""

_GONE = b""
"""Replaces a digest in its grant once the entry is gone, so that a reader can trust the grant."""


class VisibilityIndex:
    """One lease covers all of it: orders come without gaps, so a renewal vouches for every entry.

    When it is full the oldest entries go. The detector grants them again when a request misses.
    """

    def __init__(self, max_blocks: int) -> None:
        self.entries: OrderedDict[Digest, Entry] = OrderedDict()
        self._max_blocks = max_blocks
        self._lease_ends_at = float("-inf")

    def is_leased(self, now: float) -> bool:
        return now < self._lease_ends_at

    def apply(self, delivery: Delivery) -> None:
        try:
            self._apply(delivery)
        except BaseException:
            # What was left unapplied could have been a demote.
            self._forget_all()
            raise

    def _apply(self, delivery: Delivery) -> None:
        if delivery.forget_all:
            self._forget_all()
        for change in delivery.changes:
            if isinstance(change, Promote):
                self._add(change.grants)
            else:
                self._remove(change.digests)
        if renewal := delivery.renewal:
            self._lease_ends_at = renewal.hello_sent_at + renewal.lease_seconds

    def _forget_all(self) -> None:
        self._lease_ends_at = float("-inf")
        self.entries.clear()

    def _add(self, grants: Iterable[Grant]) -> None:
        entries = self.entries
        for sent in grants:
            grant = Grant(sent.digests.copy(), sent.copies, sent.barred)
            for position, digest in enumerate(sent.digests):
                if digest in entries:
                    self._remove([digest])
                entries[digest] = (grant, position)
            self._remove(list(islice(entries, max(0, len(entries) - self._max_blocks))))

    def _remove(self, digests: Iterable[Digest]) -> None:
        for digest in digests:
            if entry := self.entries.pop(digest, None):
                grant, position = entry
                grant.digests[position] = _GONE
