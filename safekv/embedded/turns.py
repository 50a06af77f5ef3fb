"""The engine's queue, in which accounts take turns, so that one cannot shut the others out."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class TurnQueue(Generic[Item]):
    """The first item is the one being served. Nothing but `finish_first` removes it."""

    def __init__(self, max_waiting: int) -> None:
        self._max_waiting = max_waiting
        self._by_account: dict[str, deque[Item]] = {}
        """In the order of their turns."""
        self._length = 0

    def __len__(self) -> int:
        return self._length

    @property
    def first(self) -> Item:
        return next(iter(self._by_account.values()))[0]

    def add(self, account: str, item: Item) -> Item | None:
        """Returns the item that a full queue refuses: the newest of the account with the most."""
        own = self._by_account.setdefault(account, deque())
        own.append(item)
        if self._length <= self._max_waiting:
            self._length += 1
            return None
        refused = max(own, *self._by_account.values(), key=len).pop()
        if not own:
            del self._by_account[account]
        return refused

    def finish_first(self) -> None:
        """Its account goes to the back."""
        account = next(iter(self._by_account))
        items = self._by_account.pop(account)
        items.popleft()
        self._length -= 1
        if items:
            self._by_account[account] = items

    def remove_waiting(self, is_gone: Callable[[Item], bool]) -> list[Item]:
        gone = []
        for account, items in list(self._by_account.items()):
            for item in [one for one in items if one is not self.first and is_gone(one)]:
                items.remove(item)
                gone.append(item)
            if not items:
                del self._by_account[account]
        self._length -= len(gone)
        return gone
