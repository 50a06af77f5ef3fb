"""The detector's decisions. Start reading here.

Reports, verdicts, time and the operator's orders go in, and only change state. `take_orders` is the
one place that then tells the engines, and `events` says what has happened.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from scheduler.declarations import Declarations, Requests, Tokens
from scheduler.demotions import Demotion, Demotions, Kind, Target
from scheduler.engines import Engine, Engines
from scheduler.events import Counted, Event, Lent, Noted, Opened, Served
from scheduler.listing import Listed, Listings
from scheduler.names import PrefixNames
from scheduler.prompts import Prompts, UnknownParentError
from scheduler.settings import SchedulerSettings
from scheduler.store import Store
from scheduler.switches import Switches
from scheduler.targets import Targets
from scheduler.tree import PrefixTree, num_blocks
from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.templates import Template
from serving_hooks.vocabulary import Vocabulary
from serving_hooks.wire import Mode

_RANKING_SECONDS = 60
"""How often the promoted prefixes are ranked again, while none is added or withdrawn."""


class Core:
    def __init__(
        self,
        settings: SchedulerSettings,
        rules: str,
        store: Store,
        clock: Callable[[], float],
        weights: str = "",
        naming_key: bytes = b"",
    ) -> None:
        """`rules` and `weights` are fingerprints. `naming_key` keys the ids of blocks."""
        self.settings, self.store, self.clock = settings, store, clock
        self.events: list[Event] = [Noted("rules", {"version": rules})]
        self.tree = tree = PrefixTree(naming_key or store.secret("prefix ids").encode())
        self.engines = Engines(clock)
        self.switches = Switches(store)
        self.names = PrefixNames(store)
        self.declarations = Declarations(store, tree)
        self.demotions = demotions = Demotions(store, self.engines.vocabularies, clock)
        self.prompts = Prompts(settings, rules, weights, tree, demotions, store, self.events, clock)
        self.targets = Targets(tree, self.prompts, self.engines, demotions)
        self.listings = Listings(tree, self.declarations, demotions, settings.min_tenants, clock)

        self.opening_key = secrets.token_bytes()
        """Engines key their digests of openings with it. It is never stored."""

        # The safeguards set these three.
        self.low = settings.tier2.low
        self.suspended: frozenset[str] = frozenset()
        self.is_halted = False

        self._name = secrets.token_hex(8)
        self._started_at = clock()
        self._checked_rules = rules
        self._told: tuple[object, ...] = ()
        """The state of which the engines were last told."""
        self._told_mode: Mode | None = None
        self._num_orders = 0
        self._due: dict[Engine, None] = {}
        self._asked: list[tuple[Engine, type[wire.Order], dict[str, Any]]] = []

    @property
    def mode(self) -> Mode:
        """While the store fails, a demotion could be lost, so nothing is lent."""
        mode = self.switches.mode(self.settings.mode)
        return Mode.OFF if self.is_halted or self.store.error else mode

    def is_foreign(self, engine: Engine) -> bool:
        """Whether an engine has obeyed another state folder, whose demotions this one may lack."""
        return not self.switches.may_command(engine.hello.store)

    def listed_for(self, engine: Engine) -> list[Listed]:
        """All that an engine may lend, best first."""
        promoted = [] if engine.hello.isolated_because else self.listings.promoted(engine.model)
        return [*self.listings.declared(engine.declared), *promoted]

    # What goes in

    def receive(self, peer: bytes, report: wire.AnyReport) -> None:
        if isinstance(report, wire.Hello):
            self._greet(peer, report)
        elif (engine := self.engines.by_boot.get(report.boot)) is None or engine.peer != peer:
            self.events.append(Counted("unexpected_reports"))
        elif isinstance(report, wire.Publish):
            self._admit(engine, report)
        elif isinstance(report, wire.Reuse):
            self._count_reuse(engine, report)
        elif isinstance(report, wire.Rendered):
            if report.version == self.declarations.version_for(engine.hello):
                engine.rendered = report
                self._list_declared()
        elif isinstance(report, wire.Openings):
            self.events.append(Opened(engine.model, report.openings))
        elif isinstance(report, wire.Tokenized):
            self.events.append(Counted("unexpected_reports"))
        elif self.engines.learn(engine, Vocabulary(report.pieces)):
            self._num_orders += 1
        else:
            self.events.append(Counted("unexpected_reports"))

    def tick(self) -> None:
        """Let time pass. Call it about once a second."""
        self.prompts.expire()
        for demotion_id in self.demotions.ended():
            self.lift(demotion_id)
        self.engines.drop_silent(self.tree.roots)
        if self.clock() - self._started_at >= self.settings.vote_seconds:
            self.prompts.stored.drop()

    # The operator's orders

    def switch_rules(self, version: str) -> None:
        self._note("rules", version=version)
        self.prompts.switch_rules(version)

    def switch_mode(self, mode: Mode) -> None:
        self.switches.set("mode", mode, self.settings.mode)

    def adopt_engines(self) -> None:
        """Have the engines that obeyed another state folder obey this one."""
        for store_id in {one.hello.store for one in self.engines if self.is_foreign(one)}:
            self.switches.adopt(store_id)
            self._note("adopt", store=store_id)

    def declare(self, one: Template | Requests) -> None:
        """Requests are lent from `set_tokens` on."""
        self.declarations.add(one)
        self._list_declared()
        self._note("declare", name=one.name, source="command")

    def undeclare(self, name: str) -> None:
        self.declarations.remove(name)
        self._list_declared()
        self._note("undeclare", name=name, source="command")

    def set_tokens(self, requests: Requests, model: Model, tokens: Tokens) -> None:
        if self.declarations.set_tokens(requests, model, tokens):
            self._list_declared()

    def ask(self, engine: Engine, kind: type[wire.Order], **fields: Any) -> None:
        """Send an engine one question, with the next orders."""
        self._asked.append((engine, kind, fields))

    def switch_declared_file(self, templates: Sequence[Template]) -> None:
        before = {one.name: one for one in self.declarations.from_file}
        self.declarations.switch_file(templates)
        for template in templates:
            if before.pop(template.name, None) != template:
                self._note("declare", name=template.name, source="file")
        for name in before:
            self._note("undeclare", name=name, source="file")

    def demote_texts(self, targets: Iterable[Target], seconds: float | None = None) -> Demotion:
        return self._demote("content", "", "operator", list(targets), seconds)

    def demote_prefix(
        self,
        model: Model,
        ids: bytes,
        start: int,
        subject: str,
        seconds: float | None = None,
        reason: str = "operator",
    ) -> Demotion:
        """Make every prompt that begins with these blocks private, from block `start` on."""
        target = self.targets.of_prefix(model, ids, start)
        return self._demote(
            "prefix", subject, reason, [target], seconds, b"" if target.tokens else ids
        )

    def demote_account(self, account: str, seconds: float | None = None) -> Demotion:
        targets, votes = list(self.targets.of_account(account)), self.prompts.votes
        votes.cut_all(lambda vote: num_blocks(vote.ids) * (vote.account != account), "operator")
        return self._demote("tenant", account, "operator", targets, seconds)

    def demote_all(self, seconds: float | None = None) -> Demotion:
        shared = [(m, one.tokens) for m in self.tree.roots for one in self.listings.promoted(m)]
        shared += [(one.model, one.tokens) for one in self.engines.declared]
        targets = list(self.targets.of_all(shared))
        self.prompts.votes.cut_all(lambda vote: 0, "operator")
        return self._demote("all", "", "operator", targets, seconds)

    def lift(self, demotion_id: str) -> None:
        """End a demotion. What it covered is judged again, at the strictest threshold."""
        self.demotions.remove(demotion_id)
        self._note("lift", demotion=demotion_id)
        self.prompts.apply_demotions("operator")

    # What comes out

    def take_orders(self) -> list[tuple[bytes, wire.Order]]:
        """The orders that bring each engine up to date, with the connection that each goes to."""
        if (mode := self.mode) is not self._told_mode:
            self._told_mode = mode
            self.events.append(Noted("mode", {"mode": mode}))
        checked = self.prompts.checked_rules
        self._checked_rules = self._checked_rules if checked is None else checked
        ranking = self.prompts.votes.num_changes, self.clock() // _RANKING_SECONDS
        if (state := (self._num_orders, mode, self.suspended, checked, ranking)) != self._told:
            self.listings.refresh(has_new_orders=state[:1] != self._told[:1])
            self._told, self._due = state, dict.fromkeys(self.engines)
        due, asked, self._due, self._asked = self._due, self._asked, {}, []
        return [
            *((engine.peer, order) for engine in due for order in self._orders_for(engine, mode)),
            *((engine.peer, engine.order(kind, **fields)) for engine, kind, fields in asked),
        ]

    def _orders_for(self, engine: Engine, mode: Mode) -> Iterator[wire.Order]:
        if self.is_foreign(engine):
            # Any detector may stop an engine's lending.
            if mode is Mode.OFF:
                yield engine.order(wire.Renew, hello_sent_at=0, lease_seconds=0, mode=mode)
            return
        version = self.declarations.version_for(engine.hello)
        lacks_vocabulary = self.engines.lacks_vocabulary(engine)
        # The answers are large, so a question is repeated only with the next hello.
        if engine.asked != (asked := (version, engine.hello.sent_at)):
            engine.asked, templates = asked, self.declarations.templates
            if not (engine.rendered and engine.rendered.version == version):
                yield engine.order(wire.Render, version=version, templates=templates)
            if lacks_vocabulary:
                yield engine.order(wire.AskPieces)
        if engine.rendered and not lacks_vocabulary:
            revision = f"{self._checked_rules[:64]} {self.demotions.last_id}"
            yield from engine.share(self.listed_for(engine), revision)
        # A renewal vouches for the whole listing, so it comes after it, and after a recheck.
        is_checked = self.prompts.checked_rules is not None
        yield engine.order(
            wire.Renew,
            hello_sent_at=engine.hello.sent_at,
            lease_seconds=self.settings.lease_seconds if is_checked else 0,
            mode=mode,
            suspended=self.suspended,
            detector=self._name,
            store=self.switches.store_id,
            opening_key=self.opening_key,
        )

    def _list_declared(self) -> None:
        self._num_orders += 1
        for engine in self.engines:
            if engine.rendered:
                engine.declared = self.declarations.for_engine(engine.model, engine.rendered)

    def _note(self, kind: str, **fields: object) -> None:
        self._num_orders += 1
        self.events.append(Noted(kind, fields))

    def _demote(
        self,
        kind: Kind,
        subject: str,
        reason: str,
        targets: list[Target],
        seconds: float | None,
        blocks: bytes = b"",
    ) -> Demotion:
        declared = self.declarations.names if kind == "all" else None
        demotion = self.demotions.add(kind, subject, reason, targets, seconds, blocks, declared)
        self._note("demotion", demotion=demotion.id, of=kind, subject=subject, reason=reason)
        self.prompts.stored.drop()
        self.prompts.apply_demotions(reason)
        self.targets.void_votes(targets if kind in ("prefix", "content") else [], blocks, reason)
        return demotion

    def _greet(self, peer: bytes, hello: wire.Hello) -> None:
        known = self.engines.by_boot.get(hello.boot)
        # What an engine served before this detector started is not recent traffic.
        is_older = hello.uptime > self.clock() - self._started_at
        before = known.hello.counters if known else hello.counters if is_older else {}
        has_lost_loans = known and known.has_lost_loans(hello)
        if (engine := self.engines.greet(peer, hello)) is None:
            self.events.append(Counted("unexpected_reports"))
            return
        self.events.append(Served(Counter(hello.counters) - Counter(before)))
        if has_lost_loans:
            self.events.append(Noted("gap", {"cause": "an engine's counts of loans were lost"}))
        self._due[engine] = None

    def _admit(self, engine: Engine, publish: wire.Publish) -> None:
        is_stale = publish.age >= self.settings.hold_seconds
        if self.mode is Mode.OFF or is_stale or self.is_foreign(engine):
            return
        try:
            if engine.model.vocabulary not in self.engines.vocabularies:
                raise ValueError("its vocabulary is not known")
            self.prompts.admit(engine.model, publish, self.low)
        except UnknownParentError:
            # A conversation with nothing new to show is not worth another prompt's place.
            if engine.model.num_blocks(publish.tokens) or not self.prompts.held.is_nearly_full:
                self.ask(engine, wire.AskAgain, id=publish.id)
        except ValueError:
            self.events.append(Counted("unexpected_reports"))

    def _count_reuse(self, engine: Engine, reuse: wire.Reuse) -> None:
        engine.num_reuse_reports += bool(reuse.counts)
        day = datetime.fromtimestamp(self.clock(), UTC).date().isoformat()
        for account, tokens in reuse.usage.items():
            self.store.add_usage(account, day, engine.model.name, tokens)
        self.events += [Lent(engine.hello, loan, count) for loan, count in reuse.counts]
