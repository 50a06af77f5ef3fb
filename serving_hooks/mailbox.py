"""The bounded queues between an engine's thread and its link, and the order of what arrives.

Orders are numbered without gaps. On any sign that one is missing, the engine ends its lease and
starts a new epoch, because the missing one could have been a demotion.
"""

import secrets
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.openings import OpeningQueue
from serving_hooks.outbox import Outbox, Turn

_MAX_DISTINCT_LOANS = 10_000
_MAX_ACCOUNTS = 100_000
_MAX_TOKENIZED = 64


@dataclass(slots=True)
class Update:
    """All that has changed since the engine's last step. A newer order replaces an older one."""

    listing: wire.Listing | None = None
    renewal: wire.Renew | None = None
    lease_ends_at: float | None = None
    now: float = 0.0
    is_leased: bool = False


class Mailbox:
    """Safe to use from two threads. Its lock is never held for work that grows with a prompt."""

    def __init__(
        self, model: Model, max_bytes: int, counters: Counter[str], clock: Callable[[], float]
    ) -> None:
        self.boot = secrets.token_hex(8)
        self.epoch = 0
        self.store = ""
        """The id of the detector's state that this engine has obeyed."""
        self.counters = counters
        self.openings = OpeningQueue()
        self.tokenized: deque[wire.Tokenized] = deque(maxlen=_MAX_TOKENIZED)
        self._max_bytes = max_bytes
        self._lock = threading.RLock()
        self._update: Update | None = None
        self._turns: deque[Turn] = deque()
        self._num_turn_bytes = 0
        self._loans: Counter[wire.Loan] = Counter()
        self._usage: dict[str, tuple[int, int, int]] = {}
        self._stream: str | None = None
        self._next_sequence = 0
        self._has_listing = False
        """Whether a list of prefixes came in this epoch. No lease holds without one."""
        self._is_off = False
        self._detector = ""
        self._tokens_by_id: dict[bytes, bytes] = {}
        self._outbox = Outbox(self.boot, model, max_bytes, clock)

    # The engine's side

    @property
    def has_update(self) -> bool:
        return self._update is not None

    def collect(self) -> Update | None:
        with self._lock:
            update, self._update = self._update, None
        return update

    def post(self, turn: Turn) -> None:
        """Queue a voter's prompt. When the queue is full the oldest go, and stay private."""
        with self._lock:
            if self._is_off:
                return
            self._turns.append(turn)
            self._num_turn_bytes += turn.num_bytes
            while self._num_turn_bytes > self._max_bytes:
                self._num_turn_bytes -= self._turns.popleft().num_bytes
                self.counters["dropped_prompts"] += 1

    def count_loan(self, loan: wire.Loan) -> None:
        with self._lock:
            if loan in self._loans or len(self._loans) < _MAX_DISTINCT_LOANS:
                self._loans[loan] += 1
            else:
                self.counters["dropped_loans"] += 1

    def count_usage(self, account: str, prompt: int, own: int, borrowed: int) -> None:
        with self._lock:
            if account in self._usage or len(self._usage) < _MAX_ACCOUNTS:
                before = self._usage.get(account, (0, 0, 0))
                self._usage[account] = before[0] + prompt, before[1] + own, before[2] + borrowed
            else:
                self.counters["dropped_usage"] += 1

    def start_new_epoch(self) -> None:
        """End the lease, and have the detector send everything again."""
        with self._lock:
            self.epoch += 1
            self._stream, self._next_sequence, self._has_listing = None, 0, False
            self._pending().lease_ends_at = float("-inf")

    # The link's side

    def take_report(self) -> wire.Report | None:
        """The next one to send. Counts come last, so that they never hold up a vote."""
        if self.tokenized:
            return self.tokenized.popleft()
        return self.take_publish() or self.take_openings()

    def take_openings(self) -> wire.Openings | None:
        return wire.Openings(self.boot, taken) if (taken := self.openings.take()) else None

    def take_publish(self) -> wire.Publish | None:
        self._outbox.expire()
        with self._lock:
            if not self._turns:
                return None
            turn = self._turns.popleft()
            self._num_turn_bytes -= turn.num_bytes
        return self._outbox.send(turn)

    def take_reuse(self) -> wire.Reuse | None:
        with self._lock:
            loans, usage, self._loans, self._usage = self._loans, self._usage, Counter(), {}
            # The next hello carries this count, from which the detector can tell a lost report.
            self.counters["reuse_reports"] += bool(loans)
        return wire.Reuse(self.boot, list(loans.items()), usage) if loans or usage else None

    def deliver(self, order: wire.AnyOrder) -> bool:
        """Follow an order if it is the next one, and return whether it was."""
        with self._lock:
            if not self._is_next(order):
                return False
            if isinstance(order, wire.Share):
                self._take_listing(order.listing)
            elif isinstance(order, wire.Renew):
                self._take_renewal(order)
        for turn in self._to_send_again(order):
            self.post(turn)
        return True

    def _is_next(self, order: wire.Order) -> bool:
        is_same_stream = self._stream in (None, order.stream)
        is_repeat = is_same_stream and order.sequence < self._next_sequence
        if (order.boot, order.epoch) != (self.boot, self.epoch) or is_repeat:
            self.counters["stale_orders"] += 1
            return False
        if not is_same_stream or order.sequence != self._next_sequence:
            self.start_new_epoch()
            return False
        self._stream, self._next_sequence = order.stream, order.sequence + 1
        return True

    def _take_listing(self, listing: wire.Listing) -> None:
        known = self._tokens_by_id
        shared = [
            replace(one, tokens=one.tokens or known.get(one.id, b"")) for one in listing.shared
        ]
        self._tokens_by_id = {one.id: one.tokens for one in shared}
        self._pending().listing, self._has_listing = replace(listing, shared=shared), True

    def _take_renewal(self, renewal: wire.Renew) -> None:
        update = self._pending()
        update.renewal, self.store = renewal, renewal.store or self.store
        if self._has_listing and renewal.lease_seconds:
            update.lease_ends_at = renewal.hello_sent_at + renewal.lease_seconds
        self._is_off = renewal.mode is wire.Mode.OFF
        self.openings.key = b"" if self._is_off else renewal.opening_key
        if self._is_off:
            self.openings.clear()
            self._turns.clear()
            self._num_turn_bytes = 0

    def _to_send_again(self, order: wire.AnyOrder) -> list[Turn]:
        """The sent turns that the detector lacks. One that has just started holds no text."""
        if isinstance(order, wire.AskAgain):
            return [turn] if (turn := self._outbox.recall(order.id)) else []
        if isinstance(order, wire.Renew) and (self._is_off or order.detector != self._detector):
            self._detector = order.detector
            return self._outbox.recall_all()
        return []

    def _pending(self) -> Update:
        self._update = self._update or Update()
        return self._update
