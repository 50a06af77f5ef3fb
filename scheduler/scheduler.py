"""The core, with the safeguards and the views around it. None of them does any I/O."""

from typing import Protocol

from scheduler.core import Core
from scheduler.safeguards.monitor import Monitor, Orders
from scheduler.views.audit_trail import records_of
from scheduler.views.missed import Missed
from scheduler.views.prefixes import PrefixList
from scheduler.views.stats import Stats
from serving_hooks import wire


class Recorder(Protocol):
    def __call__(self, kind: str, /, **fields: object) -> None:
        """Keep a record of this event as evidence."""


class Scheduler:
    """Change `core`, and then call `take_orders`."""

    def __init__(self, core: Core, record: Recorder) -> None:
        self.core = core
        self.monitor = Monitor(core)
        self.stats = Stats(core)
        self.missed = Missed(core)
        self.prefixes = PrefixList(core, self.missed)
        self._record = record

    def tick(self) -> None:
        """Let time pass. Call it about once a second."""
        self.core.tick()
        self.hand_out_events()
        self._follow(self.monitor.review())
        self.prefixes.forget_gone()
        self.missed.tick()
        self.stats.period().low = self.core.low

    def take_orders(self, actor: str = "") -> list[tuple[bytes, wire.Order]]:
        """The orders for the engines. `actor` is who caused the changes since the last call."""
        orders = self.core.take_orders()
        self.hand_out_events(actor)
        return orders

    def hand_out_events(self, actor: str = "") -> None:
        """Bring the safeguards, the views and the audit log up to date."""
        for event in self.core.events:
            for reader in (self.monitor, self.stats, self.prefixes, self.missed):
                reader.note(event)
            for kind, fields in records_of(event, self.core, self.prefixes):
                self._record(kind, **fields, **({"by": actor} if actor else {}))
        self.core.events.clear()

    def _follow(self, orders: Orders) -> None:
        core, seconds = self.core, self.core.settings.safeguard.cooldown_seconds
        for account in orders.suspended - core.suspended:
            self._record("suspend", account=account)
        core.low, core.suspended, core.is_halted = orders.low, orders.suspended, orders.is_halted
        self.stats.events["alarms"] += orders.num_alarms
        for model, path in orders.second_looks:
            core.prompts.look_again(model, path)
        for model, ids, start, reason in orders.demotions:
            subject = self.prefixes.id_at(model, ids, start)
            core.demote_prefix(model, ids, start, subject, seconds, reason)
