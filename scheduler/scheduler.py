"""All of the detector's decisions behind one object with no I/O. Start reading here.

Reports go in through `receive`, workers draw on `take_jobs`, time passes through `tick`, and orders
come out of `take_orders`.
"""

import logging
import secrets
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from scheduler.announcer import Announcer, Recorder
from scheduler.declarations import Declarations
from scheduler.demotions import Demotion, Demotions, Kind, Target
from scheduler.dispatcher import Dispatcher, Job
from scheduler.engines import Engine, Engines
from scheduler.intake import Intake, UnknownParentError
from scheduler.jobs import Result
from scheduler.monitor import Monitor
from scheduler.prefix_list import PrefixList
from scheduler.prefix_tree import Node, PrefixTree
from scheduler.saved_promotions import SavedPromotions
from scheduler.seeding import Seeding
from scheduler.settings import SchedulerSettings
from scheduler.stats import Stats
from scheduler.store import Store
from scheduler.switches import Switches
from serving_hooks import wire
from serving_hooks.vocabulary import Vocabulary
from serving_hooks.wire import Mode

logger = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self,
        settings: SchedulerSettings,
        rules: str,
        store: Store,
        record: Recorder,
        *,
        clock: Callable[[], float],
        wall_clock: Callable[[], float],
        weights: str = "",
        naming_key: bytes = b"",
    ) -> None:
        """`rules` and `weights` are fingerprints. `naming_key` keys the ids of prefixes."""
        self.settings = settings
        self.clock, self.wall_clock = clock, wall_clock
        self.store = store
        self.stats = Stats(clock)
        self.tree = PrefixTree()
        self.engines = Engines(clock)
        self.switches = Switches(store)
        self.demotions = Demotions(store, wall_clock)
        self.declarations = Declarations(self.engines, self.demotions, store)
        self.dispatcher = Dispatcher(
            settings, rules, self.tree, self.stats, clock, self._demote_for_a_while
        )
        self.prefixes = PrefixList(self, naming_key or store.secret("prefix ids").encode())
        self._record = record
        self._weights = weights
        self._saved = SavedPromotions(store, self._fingerprint())
        self._intake = Intake(
            settings, self.tree, self.dispatcher, self.demotions, self._saved, self.stats, clock
        )
        self.held = self._intake.held
        self.monitor = Monitor(settings, self.tree, self.dispatcher, self.held, clock)
        self._announcer = Announcer(
            self.tree, self.dispatcher, self.engines, self._saved, self.prefixes, self.stats, record
        )
        self._seeding = Seeding(settings.seeds, self.tree, self.engines, clock)
        self._votes = self.dispatcher.votes
        self._name = secrets.token_hex(8)
        self._started_at = clock()
        self._is_restoring = True
        self.mode = self.switches.mode(settings.mode)
        record("rules", version=rules)
        record("mode", mode=self.mode)

    # Engines

    def receive(self, peer: bytes, report: wire.AnyReport) -> None:
        if isinstance(report, wire.Hello):
            self._greet(peer, report)
        elif (engine := self.engines.by_boot.get(report.boot)) is None or engine.peer != peer:
            self.stats.events["unexpected_reports"] += 1
        elif isinstance(report, wire.Publish):
            self._admit(engine, report)
        elif isinstance(report, wire.Reuse):
            self._count_reuse(engine, report)
        elif isinstance(report, wire.Rendered):
            self.declarations.accept(engine, report, self.clock())
        elif not self.engines.learn(engine, Vocabulary(report.pieces)):
            self.stats.events["unexpected_reports"] += 1
        else:
            self._renew(engine)

    def take_orders(self) -> list[tuple[bytes, wire.Order]]:
        self._announcer.announce()
        return self.engines.take_orders()

    # Workers

    def take_jobs(self, tier: int, max_tokens: int) -> list[Job]:
        """Hand each back with `finish` or `fail`."""
        return self.dispatcher.take(tier, max_tokens)

    def finish(self, job: Job, result: Result) -> None:
        self.dispatcher.finish(job, result)
        if job.task.tier > 1:
            self._seeding.search_soon()

    def fail(self, job: Job) -> None:
        self.dispatcher.fail(job)

    # Time

    def tick(self) -> None:
        """Call about once a second."""
        self._intake.release_expired()
        if ended := self.demotions.ended():
            self.lift(ended)
        if gone := self.engines.drop_silent(self.tree.models()):
            for boot in gone:
                self._votes.forget_engine(boot)
            self.declarations.collect(self.clock())
        if self._is_restoring and self.clock() - self._started_at >= self.settings.hold_seconds:
            self._is_restoring = False
            self._saved.drop_unclaimed()
            self._votes.drop_restored(self.tree.wanted_nodes(), "expired")
        self._watch_traffic()
        self.save()
        if self.mode is Mode.LIVE:
            self._seeding.order_seeds()

    def save(self) -> None:
        """If the store fails, the mode is `off` until it works again."""
        self._announcer.announce()
        self.store.flush()
        is_tipped = self.settings.isolate_past_tipping_point and self.monitor.is_past_tipping_point
        mode = Mode.OFF if is_tipped or self.store.error else self.switches.mode(self.settings.mode)
        if mode is not self.mode:
            self.mode = mode
            logger.warning("The mode changed", extra={"mode": mode})
            self._record("mode", mode=mode)
            self._renew_all()

    # The operator

    def switch_rules(self, version: str) -> None:
        # Promotions that are not yet on record were made under the old rules.
        self._announcer.announce()
        self._record("rules", version=version)
        self.dispatcher.switch_rules(version)
        self._saved.reset(self._fingerprint())
        self._announcer.checked_rules = ""

    def switch_mode(self, mode: Mode) -> None:
        self.switches.set("mode", mode, self.settings.mode)
        self.save()

    def demote(
        self,
        kind: Kind,
        targets: Iterable[Target],
        seconds: float | None = None,
        subject: str = "",
        reason: str = "operator",
    ) -> Demotion:
        self._announcer.announce()
        demotion = self.demotions.add(kind, subject, reason, targets, seconds)
        if kind in ("tenant", "all"):
            self._saved.drop_unclaimed(subject or None)
        self.stats.demotions[reason] += 1
        self.dispatcher.cancel_tasks(tiers=(2, 3))
        self._apply_demotions(reason)
        return demotion

    def lift(self, demotion_ids: list[str]) -> None:
        """What they covered is judged again, at the strictest threshold."""
        self.demotions.remove(demotion_ids)
        self._apply_demotions("operator")

    def num_shared_blocks(self) -> int:
        return len(self.tree.promoted.keys() | self.declarations.lent_digests())

    def _apply_demotions(self, reason: str) -> None:
        self._intake.apply_demotions()
        self._announcer.announce(reason)
        for engine in self.engines:
            self.declarations.send(engine)
        self._renew_all()
        self.save()

    def _demote_for_a_while(self, node: Node, reason: str) -> None:
        seconds = self.settings.safeguard.cooldown_seconds
        self.demote("prefix", [Target.of(node)], seconds, self.prefixes.id_of(node), reason)

    def _greet(self, peer: bytes, hello: wire.Hello) -> None:
        known = self.engines.by_boot.get(hello.boot)
        # What an engine served before this detector started is not recent traffic.
        is_older = hello.uptime > self.clock() - self._started_at
        before = known.hello.counters if known else hello.counters if is_older else {}
        has_lost_loans = known and known.has_lost_loans(hello)
        self._announcer.announce()
        if (engine := self.engines.greet(peer, hello)) is None:
            self.stats.events["unexpected_reports"] += 1
            return
        if known is None:
            logger.info("An engine connected", extra={"engine": hello.name})
        self.stats.note_served(before, hello.counters)
        if has_lost_loans:
            self._record("gap", cause="an engine's counts of loans were lost")
        if engine is not known and not hello.isolated_because:
            self._announcer.grant_all(engine)
            self._seeding.search_soon()
        self.declarations.ask(engine)
        if self.engines.lacks_vocabulary(engine):
            self.engines.order(engine, wire.AskPieces)
        else:
            self._renew(engine)

    def _renew_all(self) -> None:
        for engine in self.engines:
            if not self.engines.lacks_vocabulary(engine):
                self._renew(engine)

    def _renew(self, engine: Engine) -> None:
        # A renewal vouches for the engine's whole index, so every demote must go before it.
        self._announcer.announce()
        if not self.dispatcher.is_rechecking:
            engine.leased_from = engine.hello.sent_at
        self.engines.order(
            engine,
            wire.Renew,
            hello_sent_at=engine.leased_from,
            lease_seconds=self.settings.lease_seconds if engine.leased_from else 0,
            mode=self.mode,
            suspended=self.monitor.safeguard.suspended,
            detector=self._name,
            revision=f"{self._announcer.checked_rules[:64]} {self.demotions.last_id}",
        )

    def _admit(self, engine: Engine, publish: wire.Publish) -> None:
        if self.mode is Mode.OFF or publish.age >= self.settings.hold_seconds:
            return
        try:
            if engine.hello.model.vocabulary not in self.engines.vocabularies:
                raise ValueError("its vocabulary is not known")
            request = self._intake.admit(engine.hello.model, publish, self.monitor.threshold.low)
        except UnknownParentError:
            # A conversation with nothing new to show is not worth another prompt's place.
            if publish.tokens or not self.held.is_nearly_full:
                self.engines.order(engine, wire.AskAgain, id=publish.id)
        except ValueError:
            self.stats.events["unexpected_reports"] += 1
        else:
            if not publish.age:
                self.monitor.safeguard.count(request)

    def _count_reuse(self, engine: Engine, reuse: wire.Reuse) -> None:
        engine.num_reuse_reports += bool(reuse.counts)
        day = datetime.fromtimestamp(self.wall_clock(), UTC).date().isoformat()
        for account, tokens in reuse.usage.items():
            self.store.add_usage(account, day, tokens)
        for loan, count in reuse.counts:
            self.prefixes.count_loan(loan, count)
            self._record(
                "loan",
                engine=engine.hello.name,
                prefix=self.prefixes.name_block(loan.digest),
                blocks=loan.num_blocks,
                lender=loan.lender,
                borrower=loan.borrower,
                count=count,
            )

    def _watch_traffic(self) -> None:
        loads = [engine.hello.load for engine in self.engines]
        for alarm in self.monitor.review(sum(loads) / max(1, len(loads))):
            self.stats.events["alarms"] += 1
            if alarm.suspend:
                logger.warning("Borrowing is suspended", extra={"account": alarm.suspend})
                self._record("suspend", account=alarm.suspend)
            if alarm.demote and alarm.demote.is_promoted:
                self._demote_for_a_while(alarm.demote, alarm.reason)
        self.stats.period().low = self.monitor.threshold.low

    def _fingerprint(self) -> str:
        """All that a promotion depends on, the text aside."""
        settings = self.settings
        guard = settings.guard_chars, settings.guard_sentence_chars
        return f"{self.dispatcher.rules} {self._weights} {settings.min_tenants} {guard}"
