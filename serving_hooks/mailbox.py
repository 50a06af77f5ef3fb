"""The bounded queues between an engine's thread and its link, and the order of what arrives.

Orders are numbered without gaps. On any sign that one is missing, the engine stops trusting what it
was told and starts a new epoch, because the missing one could have been a demote.
"""

import secrets
import threading
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from serving_hooks import wire
from serving_hooks.outbox import Outbox
from serving_hooks.wire import Loan, Mode, Publish

_MAX_DISTINCT_LOANS = 10_000
_MAX_ACCOUNTS = 100_000


@dataclass(slots=True)
class Update:
    """All that arrived since the engine's last step, to be applied in the order of these fields."""

    is_new_epoch: bool = False
    changes: list[wire.Promote | wire.Demote | wire.Declare | wire.Seed] = field(
        default_factory=list
    )
    renewal: wire.Renew | None = None
    """The newest only: an idle engine does not step, and its heartbeats must not pile up."""
    is_leased: bool = False
    num_bytes: int = 0


class Mailbox:
    """Safe to use from two threads."""

    def __init__(self, outbox: Outbox, counters: Counter[str], max_bytes: int) -> None:
        self.boot = secrets.token_hex(8)
        self.epoch = 0
        self.counters = counters
        self._outbox = outbox
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._stream: str | None = None
        self._next_sequence = 0
        self._update: Update | None = None
        self._is_off = False
        self._loans: Counter[Loan] = Counter()
        self._usage: dict[str, tuple[int, int, int]] = {}

    # The engine's side

    def post(self, publish: Publish) -> None:
        with self._lock:
            if not self._is_off:
                self._outbox.post(publish)

    def count_loan(self, loan: Loan) -> None:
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

    def collect(self) -> Update | None:
        with self._lock:
            update, self._update = self._update, None
        return update

    # The link's side

    def take_publish(self) -> Publish | None:
        with self._lock:
            return self._outbox.take()

    def take_reuse(self) -> wire.Reuse | None:
        with self._lock:
            loans, usage, self._loans, self._usage = self._loans, self._usage, Counter(), {}
            # The next hello carries this count, from which the detector can tell a lost report.
            self.counters["reuse_reports"] += bool(loans)
        return wire.Reuse(self.boot, list(loans.items()), usage) if loans or usage else None

    def deliver(self, order: wire.AnyOrder, num_bytes: int) -> bool:
        """Queue an order for the engine if it is the next one. Returns whether it was."""
        with self._lock:
            is_same_stream = self._stream in (None, order.stream)
            is_repeat = is_same_stream and order.sequence < self._next_sequence
            if (order.boot, order.epoch) != (self.boot, self.epoch) or is_repeat:
                self.counters["stale_orders"] += 1
                return False
            update = self._update or Update()
            is_full = update.num_bytes + num_bytes > self._max_bytes
            if not is_same_stream or order.sequence != self._next_sequence or is_full:
                self._start_new_epoch()
                return False

            self._stream = order.stream
            self._next_sequence += 1
            if isinstance(order, wire.Renew):
                update.renewal = order
                self._follow(order)
            elif isinstance(order, wire.AskAgain):
                self._outbox.send_again(order.id)
            elif not isinstance(order, wire.AskPieces | wire.Render):
                update.changes.append(order)
                update.num_bytes += num_bytes
            self._update = update
            return True

    def _follow(self, renewal: wire.Renew) -> None:
        self._is_off = renewal.mode is Mode.OFF
        if self._is_off:
            self._outbox.clear()
        self._outbox.note_detector(renewal.detector)

    def _start_new_epoch(self) -> None:
        self.epoch += 1
        self._stream = None
        self._next_sequence = 0
        # The mode and the declared prefixes need no lease, so the last word on them holds.
        old = self._update or Update()
        declared = [change for change in old.changes if isinstance(change, wire.Declare)]
        renewal = old.renewal and replace(old.renewal, lease_seconds=0)
        self._update = Update(is_new_epoch=True, changes=[*declared[-1:]], renewal=renewal)
