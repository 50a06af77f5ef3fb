"""The bounded queues between an engine's thread and its link, and the order of what arrives.

Orders are numbered without gaps. On any sign that one is missing, the engine forgets all that it
was told and starts a new epoch, because the missing one could have been a demote.
"""

import secrets
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

from serving_hooks.wire import AnyOrder, Demote, Loan, Promote, Publish, Renew

_BYTES_PER_KEY = 80
_BYTES_PER_MESSAGE = 512
_MAX_DISTINCT_LOANS = 10_000


@dataclass(slots=True)
class Delivery:
    """All that arrived since the engine's last step, to be applied in the order of these fields."""

    forget_all: bool = False
    changes: list[Promote | Demote] = field(default_factory=list)
    renewal: Renew | None = None
    """The newest only: an idle engine does not step, and its heartbeats must not pile up."""
    num_bytes: int = 0


class Mailbox:
    """Safe to use from two threads. No method blocks for longer than a list operation."""

    def __init__(self, max_bytes: int) -> None:
        self.boot = secrets.token_hex(8)
        self.epoch = 0
        self.counters: Counter[str] = Counter()
        self.last_renewal: Renew | None = None
        """Read for the mode, which outlasts leases and epochs, and must reach an idle engine."""
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._stream: str | None = None
        self._next_sequence = 0
        self._delivery: Delivery | None = None
        self._outbox: deque[Publish] = deque()
        self._outbox_bytes = 0
        self._loans: Counter[Loan] = Counter()

    # The engine's side

    def post(self, publish: Publish) -> None:
        """When the queue is full the oldest prompts go, and stay private."""
        with self._lock:
            self._outbox.append(publish)
            self._outbox_bytes += _size(publish)
            while self._outbox_bytes > self._max_bytes:
                self._outbox_bytes -= _size(self._outbox.popleft())
                self.counters["dropped_prompts"] += 1

    def count_loan(self, loan: Loan) -> None:
        with self._lock:
            if loan in self._loans or len(self._loans) < _MAX_DISTINCT_LOANS:
                self._loans[loan] += 1
            else:
                self.counters["dropped_loans"] += 1

    def collect(self) -> Delivery | None:
        with self._lock:
            delivery, self._delivery = self._delivery, None
        return delivery

    # The link's side

    def take_publish(self) -> Publish | None:
        with self._lock:
            if not self._outbox:
                return None
            self._outbox_bytes -= _size(self._outbox[0])
            return self._outbox.popleft()

    def take_loans(self) -> list[tuple[Loan, int]]:
        with self._lock:
            loans, self._loans = self._loans, Counter()
            # The next hello carries this count, from which the detector can tell a lost report.
            self.counters["reuse_reports"] += bool(loans)
        return list(loans.items())

    def deliver(self, order: AnyOrder, num_bytes: int) -> bool:
        """Queue an order for the engine if it is the next one. Returns whether it was."""
        with self._lock:
            is_same_stream = self._stream in (None, order.stream)
            is_repeat = is_same_stream and order.sequence < self._next_sequence
            if (order.boot, order.epoch) != (self.boot, self.epoch) or is_repeat:
                self.counters["stale_orders"] += 1
                return False
            delivery = self._delivery or Delivery()
            is_full = delivery.num_bytes + num_bytes > self._max_bytes
            if not is_same_stream or order.sequence != self._next_sequence or is_full:
                self._start_new_epoch()
                return False

            self._stream = order.stream
            self._next_sequence += 1
            if isinstance(order, Renew):
                delivery.renewal = self.last_renewal = order
            elif isinstance(order, Promote | Demote):
                delivery.changes.append(order)
                delivery.num_bytes += num_bytes
            self._delivery = delivery
            return True

    def _start_new_epoch(self) -> None:
        self.epoch += 1
        self._stream = None
        self._next_sequence = 0
        self._delivery = Delivery(forget_all=True)


def _size(publish: Publish) -> int:
    return len(publish.tokens) + len(publish.keys) * _BYTES_PER_KEY + _BYTES_PER_MESSAGE
