"""A queue in which no account can keep another waiting."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)
_Rank = tuple[float, int]


class FairQueue(Generic[Item]):
    """Each account is served once in a round. The largest saving goes first, then the oldest."""

    def __init__(self) -> None:
        self._ranks: dict[str, list[_Rank]] = {}
        self._items: dict[_Rank, Item] = {}
        self._places: dict[Item, tuple[str, _Rank]] = {}
        self._served: set[str] = set()
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Item]:
        return iter(self._places)

    def backlog(self) -> dict[str, int]:
        return {account: len(ranks) for account, ranks in self._ranks.items()}

    def push(self, item: Item, account: str, saving: float = 0) -> None:
        self.discard(item)
        rank = (saving, -next(self._arrivals))
        insort(self._ranks.setdefault(account, []), rank)
        self._items[rank] = item
        self._places[item] = (account, rank)

    def discard(self, item: Item) -> None:
        if place := self._places.pop(item, None):
            account, rank = place
            ranks = self._ranks[account]
            del ranks[bisect_left(ranks, rank)], self._items[rank]
            if not ranks:
                del self._ranks[account]

    def pop(self) -> Item:
        if not (due := self._ranks.keys() - self._served):
            self._served.clear()
            due = set(self._ranks)
        rank, account = max((self._ranks[account][-1], account) for account in due)
        self._served.add(account)
        item = self._items[rank]
        self.discard(item)
        return item
