"""Bounds the prompts that the detector keeps, in time and in bytes."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from itertools import islice

from scheduler.prefix_tree import HeldPrompt, Roll

_CANDIDATES = 32


class Holdings:
    """The iterators name prompts that must go. Remove each before asking for the next."""

    def __init__(self, max_bytes: int, max_seconds: float, clock: Callable[[], float]) -> None:
        self.num_bytes = 0
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        self._clock = clock
        self._sizes: OrderedDict[HeldPrompt, int] = OrderedDict()
        self._by_account = Roll()
        self._account_bytes: Counter[str] = Counter()

    @property
    def accounts(self) -> frozenset[str]:
        return frozenset(self._by_account)

    def add(self, prompt: HeldPrompt, num_bytes: int) -> None:
        self._sizes[prompt] = num_bytes
        self._by_account.add(prompt)
        self._account_bytes[prompt.account] += num_bytes
        self.num_bytes += num_bytes

    def remove(self, prompt: HeldPrompt) -> None:
        num_bytes = self._sizes.pop(prompt)
        self._by_account.discard(prompt)
        self._account_bytes[prompt.account] -= num_bytes
        self.num_bytes -= num_bytes
        if prompt.account not in self._by_account:
            del self._account_bytes[prompt.account]

    def expired(self) -> Iterator[HeldPrompt]:
        cutoff = self._clock() - self._max_seconds
        while self._sizes and (oldest := next(iter(self._sizes))).arrived_at <= cutoff:
            yield oldest

    def excess(self) -> Iterator[HeldPrompt]:
        """The account that holds most pays, with an old prompt that nobody waits for if it can."""
        while self.num_bytes > self._max_bytes:
            account = max(self._account_bytes, key=self._account_bytes.__getitem__)
            yield min(islice(self._by_account[account], _CANDIDATES), key=_is_in_use)


def _is_in_use(prompt: HeldPrompt) -> bool:
    return any(run.votes.has(prompt) or run.called.has(prompt) for run in prompt.path[:1])
