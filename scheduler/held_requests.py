"""Bounds the requests that the detector keeps, in time and in bytes."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator

from scheduler.request import Request

_MOST_FOR_ONE_ACCOUNT = 1 / 8
"""When memory is short, an account with more than this share of it pays first."""
_BYTES_PER_REQUEST = 3000


class HeldRequests:
    """`expired` and `excess` name requests that must go. Remove each before asking for the next."""

    def __init__(self, max_bytes: int, max_seconds: float, clock: Callable[[], float]) -> None:
        self.num_bytes = 0
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        self._clock = clock
        self._sizes: OrderedDict[Request, int] = OrderedDict()
        self._by_id: dict[tuple[str, int], Request] = {}
        self._by_account: dict[str, OrderedDict[Request, None]] = {}
        self._account_bytes: Counter[str] = Counter()
        self._large_accounts: set[str] = set()

    def __iter__(self) -> Iterator[Request]:
        return iter(list(self._sizes))

    @property
    def num_accounts(self) -> int:
        return len(self._by_account)

    @property
    def is_nearly_full(self) -> bool:
        return self.num_bytes > 0.9 * self._max_bytes

    def of_account(self, account: str) -> list[Request]:
        return list(self._by_account.get(account, ()))

    def find(self, engine: str, request_id: int) -> Request | None:
        return self._by_id.get((engine, request_id))

    def add(self, request: Request) -> None:
        # Text that is not promoted is charged to each sender, or shedding would show who shares it.
        private = (node.tokens for node in request.tip.path() if not node.is_promoted)
        size = _BYTES_PER_REQUEST + sum(map(len, (*private, request.keys, request.remainder)))
        self._sizes[request] = size
        self._by_id[request.engine, request.id] = request
        self._by_account.setdefault(request.account, OrderedDict())[request] = None
        self._charge(request.account, size)

    def remove(self, request: Request) -> None:
        if self._by_id.get((request.engine, request.id)) is request:
            del self._by_id[request.engine, request.id]
        del self._by_account[request.account][request]
        self._charge(request.account, -self._sizes.pop(request))
        if not self._by_account[request.account]:
            del self._by_account[request.account], self._account_bytes[request.account]

    def expired(self) -> Iterator[Request]:
        cutoff = self._clock() - self._max_seconds
        while self._sizes and (oldest := next(iter(self._sizes))).arrived_at <= cutoff:
            yield oldest

    def excess(self) -> Iterator[Request]:
        """What has waited longest for a quorum is least likely to find one. Voters go last."""
        while self.num_bytes > self._max_bytes:
            large = (one for one in self._large_accounts if len(self._by_account[one]) > 1)
            payer = max(large, key=self._account_bytes.__getitem__, default=None)
            oldest_first = self._by_account[payer] if payer else self._sizes
            unused = (request for request in oldest_first if not _is_in_use(request))
            yield next(unused, None) or next(iter(oldest_first))

    def _charge(self, account: str, num_bytes: int) -> None:
        self.num_bytes += num_bytes
        self._account_bytes[account] += num_bytes
        if self._account_bytes[account] > self._max_bytes * _MOST_FOR_ONE_ACCOUNT:
            self._large_accounts.add(account)
        else:
            self._large_accounts.discard(account)


def _is_in_use(request: Request) -> bool:
    path = request.held_tip.path()
    return request.is_selected or bool(path and path[0].votes.has(request))
