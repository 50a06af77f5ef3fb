"""All of the detector's decisions behind one object with no I/O. Start reading here.

Reports go in through `receive`, workers draw on `casework`, time passes through `tick`, and orders
come out of `take_orders`.
"""

import hmac
import logging
import secrets
from collections.abc import Callable, Iterable
from typing import Protocol

from detector.case import Case
from detector.casework import Casework
from detector.engines import Engine, Engines
from detector.oversight import Oversight
from detector.settings import DetectorSettings
from detector.tally import Tally
from scheduler.ledger import Demotion, Ledger, Offer, Promotion
from scheduler.prefix_tree import Digest, HeldPrompt, Run
from scheduler.threshold import Threshold
from serving_hooks import wire
from serving_hooks.vocabulary import Vocabulary
from serving_hooks.wire import Mode

logger = logging.getLogger(__name__)


class Recorder(Protocol):
    def __call__(self, kind: str, /, **fields: object) -> None:
        """Keep a record of this event as evidence."""


class Coordinator:
    def __init__(
        self, settings: DetectorSettings, rules: str, clock: Callable[[], float], record: Recorder
    ) -> None:
        self.settings = settings
        self.mode = settings.mode
        self.clock = clock
        self.tally = Tally(clock)
        self.engines = Engines(clock)
        self.ledger = Ledger(settings.min_tenants, settings.hold_seconds / 2, clock)
        self.threshold = Threshold(settings.tier2.low, settings.threshold, clock)
        self.casework = Casework(settings, rules, self.ledger, self.threshold, self.tally, clock)
        self.oversight = Oversight(settings, self.ledger, self.casework, self.threshold, clock)
        self._record = record
        self._chosen_mode = settings.mode
        self._naming_key = b"prefix " + (settings.audit.key_bytes or secrets.token_bytes(32))
        self._is_switched = False
        self._was_switched_here = False
        record("rules", version=rules)
        record("mode", mode=self.mode)

    def receive(self, peer: bytes, report: wire.AnyReport) -> None:
        if isinstance(report, wire.Hello):
            self._greet(peer, report)
        elif (engine := self.engines.by_boot.get(report.boot)) is None or engine.peer != peer:
            self.tally.events["unexpected_reports"] += 1
        elif isinstance(report, wire.Publish):
            self._admit(engine, report)
        elif isinstance(report, wire.Reuse):
            self._count_loans(engine, report)
        elif not self.engines.learn(engine, Vocabulary(report.pieces)):
            self.tally.events["unexpected_reports"] += 1
        else:
            self._renew(engine)

    def take_orders(self) -> list[tuple[bytes, wire.Order]]:
        self._announce_changes()
        return self.engines.take_orders()

    def tick(self) -> None:
        """Call about once a second."""
        self.casework.tick()
        self.ledger.wake_rested()
        for boot in self.engines.drop_silent():
            self.ledger.forget_engine(boot)
        loads = [engine.hello.load for engine in self.engines.by_boot.values()]
        for alarm in self.oversight.review(sum(loads) / max(1, len(loads))):
            self.tally.events["alarms"] += 1
            if alarm.suspend:
                logger.warning("Borrowing is suspended", extra={"account": alarm.suspend})
                self._record("suspend", account=alarm.suspend)
            if alarm.demote:
                self.demote([alarm.demote], alarm.reason)
        self._apply_mode()
        self.tally.period().low = self.threshold.low

    def switch_rules(self, version: str) -> None:
        # Promotions that are not yet on record were made under the old rules.
        self._announce_changes()
        self._record("rules", version=version)
        self.casework.switch_rules(version)

    def switch_mode(self, mode: Mode) -> None:
        self._chosen_mode, self._is_switched, self._was_switched_here = mode, True, True
        self._apply_mode()

    def demote(self, runs: Iterable[Run], reason: str, rest_seconds: float | None = None) -> int:
        """Returns how many blocks stopped being shared."""
        before = len(self.ledger.tree.promoted)
        if rest_seconds is None:
            rest_seconds = self.settings.safeguard.cooldown_seconds
        for run in list(runs):
            if run.is_promoted:
                self.ledger.revoke(run, reason, rest_seconds)
        return before - len(self.ledger.tree.promoted)

    def prefix_id(self, digest: Digest) -> str:
        """Keyed, so that whoever reads a log cannot test a guess at the text against it."""
        return hmac.digest(self._naming_key, digest, "sha256")[:8].hex()

    def _greet(self, peer: bytes, hello: wire.Hello) -> None:
        known = self.engines.by_boot.get(hello.boot)
        before = known.hello.counters if known else {}
        has_lost_loans = known and known.has_lost_loans(hello)
        if (engine := self.engines.greet(peer, hello)) is None:
            self.tally.events["unexpected_reports"] += 1
            return
        if known is None:
            logger.info("An engine connected", extra={"engine": hello.name})
        self.tally.note_served(before, hello.counters)
        if has_lost_loans:
            self._record("gap", cause="an engine's counts of loans were lost")
        if self.engines.vocabulary_of(engine):
            self._renew(engine)
        else:
            self.engines.order(engine, wire.AskPieces)

    def _apply_mode(self) -> None:
        is_tipped = (
            self.settings.isolate_past_tipping_point and self.oversight.is_past_tipping_point
        )
        if (mode := Mode.OFF if is_tipped else self._chosen_mode) is not self.mode:
            self.mode = mode
            logger.warning("The mode changed", extra={"mode": mode})
            self._record("mode", mode=mode)
            for engine in self.engines.by_boot.values():
                if self.engines.vocabulary_of(engine):
                    self._renew(engine)

    def _renew(self, engine: Engine) -> None:
        # A renewal vouches for the engine's whole index, so every demote must go before it.
        self._announce_changes()
        if not self.casework.is_rechecking:
            engine.leased_from = engine.hello.sent_at
        self.engines.order(
            engine,
            wire.Renew,
            hello_sent_at=engine.leased_from,
            lease_seconds=self.settings.lease_seconds if engine.leased_from else 0,
            mode=self.mode,
            suspended=self.oversight.safeguard.suspended,
        )

    def _admit(self, engine: Engine, publish: wire.Publish) -> None:
        if (vocabulary := self.engines.vocabulary_of(engine)) is None:
            self.tally.events["unexpected_reports"] += 1
            return
        prompt = HeldPrompt(
            account=publish.account,
            engine=publish.boot,
            keys=publish.keys,
            num_cached_blocks=publish.num_cached_blocks,
            borrowed_until=publish.borrowed_until,
            arrived_at=self.clock(),
        )
        self.casework.admit(
            Case(
                prompt=prompt,
                model=engine.hello.model,
                vocabulary=vocabulary,
                adapter=publish.adapter,
                tokens=publish.tokens,
                is_whole=publish.is_whole,
                low=self.threshold.low,
                period=self.tally.note_arrival(),
            )
        )

    def _count_loans(self, engine: Engine, reuse: wire.Reuse) -> None:
        engine.num_reuse_reports += 1
        for loan, count in reuse.counts:
            self.oversight.safeguard.count(loan.digest, loan.borrower, count)
            self._record(
                "loan",
                engine=engine.hello.name,
                prefix=self.prefix_id(loan.digest),
                blocks=loan.num_blocks,
                lender=loan.lender,
                borrower=loan.borrower,
                count=count,
            )

    def _announce_changes(self) -> None:
        changes = self.ledger.take_changes()
        self.engines.announce(c for c in changes if isinstance(c, Offer | Demotion))
        for change in changes:
            if isinstance(change, Offer):
                continue
            run = {"prefix": self.prefix_id(change.digests[-1]), "blocks": len(change.digests)}
            if isinstance(change, Promotion):
                self.tally.promotion_seconds.add(change.waited_seconds)
                self._record("promote", **run, voters=change.voters, rules=self.casework.rules)
            else:
                self.tally.demotions[change.reason] += 1
                self._record("demote", **run, reason=change.reason)
