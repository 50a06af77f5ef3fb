"""A queue in which no account can keep another waiting."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Hashable
from itertools import count
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)
_Rank = tuple[float, int]


class FairQueue(Generic[Item]):
    """Accounts take turns. Within one, the largest saving goes first, then the oldest."""

    def __init__(self) -> None:
        self._ranks: OrderedDict[str, list[_Rank]] = OrderedDict()
        self._items: dict[_Rank, Item] = {}
        self._places: dict[Item, tuple[str, _Rank]] = {}
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, item: Item) -> bool:
        return item in self._places

    @property
    def num_accounts(self) -> int:
        return len(self._ranks)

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
        account, ranks = next(iter(self._ranks.items()))
        self._ranks.move_to_end(account)
        item = self._items[ranks[-1]]
        self.discard(item)
        return item
