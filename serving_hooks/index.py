"""The visibility index: which blocks may be lent, to whom, and from which copies."""

from collections import OrderedDict
from collections.abc import Iterable

from serving_hooks.blocks import Digest
from serving_hooks.mailbox import Delivery
from serving_hooks.wire import Grant, Promote

Entry = tuple[Grant, int]
"""A grant, and the block's position in it."""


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
        # Nothing is lent from a half-applied delivery, should an error end it early.
        lease_ends_at, self._lease_ends_at = self._lease_ends_at, float("-inf")
        if delivery.forget_all:
            self.entries.clear()
            lease_ends_at = float("-inf")
        for change in delivery.changes:
            if isinstance(change, Promote):
                self._add(change.grants)
            else:
                for digest in change.digests:
                    self.entries.pop(digest, None)
        if renewal := delivery.renewal:
            lease_ends_at = renewal.hello_sent_at + renewal.lease_seconds
        self._lease_ends_at = lease_ends_at

    def _add(self, grants: Iterable[Grant]) -> None:
        entries = self.entries
        for grant in grants:
            for position, digest in enumerate(grant.digests):
                entries[digest] = (grant, position)
                entries.move_to_end(digest)
            while len(entries) > self._max_blocks:
                entries.popitem(last=False)
