"""Accounts' items, such as prompts or votes, bounded in age and in bytes."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

_MOST_FOR_ONE_ACCOUNT = 1 / 8
"""When memory is short, an account with more than this share of it pays first."""


class Entry(NamedTuple, Generic[Item]):
    item: Item
    account: str
    num_bytes: int
    added_at: float


class Bounded(Generic[Key, Item]):
    """Items from the oldest to the newest. The owner removes those that `overdue` names."""

    def __init__(self, max_bytes: int, max_seconds: float) -> None:
        self.num_bytes = 0
        self.entries: OrderedDict[Key, Entry[Item]] = OrderedDict()
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        self._by_account: dict[str, OrderedDict[Key, Item]] = {}
        self._account_bytes: Counter[str] = Counter()
        self._large_accounts: set[str] = set()
        self._is_sorted = True

    def __iter__(self) -> Iterator[Item]:
        return iter([entry.item for entry in self.entries.values()])

    @property
    def accounts(self) -> list[str]:
        return list(self._by_account)

    @property
    def is_nearly_full(self) -> bool:
        return self.num_bytes > 0.9 * self._max_bytes

    def get(self, key: Key) -> Item | None:
        return entry.item if (entry := self.entries.get(key)) else None

    def of_account(self, account: str) -> list[Item]:
        return list(self._by_account.get(account, {}).values())

    def add(self, key: Key, item: Item, account: str, num_bytes: int, now: float) -> None:
        newest = next(reversed(self.entries.values()), None)
        self._is_sorted &= newest is None or newest.added_at <= now
        self.entries[key] = Entry(item, account, num_bytes, now)
        self._by_account.setdefault(account, OrderedDict())[key] = item
        self._charge(account, num_bytes)

    def pop(self, key: Key) -> Item:
        item, account, num_bytes, _ = self.entries.pop(key)
        del self._by_account[account][key]
        self._charge(account, -num_bytes)
        if not self._by_account[account]:
            del self._by_account[account], self._account_bytes[account]
        return item

    def overdue(self, now: float) -> Key | None:
        """The next item that must go: one that is too old, or the oldest while memory is short."""
        if not self._is_sorted:
            self.entries = OrderedDict(sorted(self.entries.items(), key=lambda e: e[1].added_at))
            self._is_sorted = True
        oldest = next(iter(self.entries), None)
        if oldest is None or self.entries[oldest].added_at <= now - self._max_seconds:
            return oldest
        if self.num_bytes <= self._max_bytes:
            return None
        large = (one for one in self._large_accounts if len(self._by_account[one]) > 1)
        payer = max(large, key=self._account_bytes.__getitem__, default=None)
        return next(iter(self._by_account[payer])) if payer else oldest

    def _charge(self, account: str, num_bytes: int) -> None:
        self.num_bytes += num_bytes
        self._account_bytes[account] += num_bytes
        if self._account_bytes[account] > self._max_bytes * _MOST_FOR_ONE_ACCOUNT:
            self._large_accounts.add(account)
        else:
            self._large_accounts.discard(account)
