"""Hooks and scheduler together, under any order of requests, verdicts, faults and time."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from safekv.evaluation.rig import salt
from serving_hooks import wire
from serving_hooks.blocks import pack_tokens
from serving_hooks.hook import Prompt
from serving_hooks.scope import Policy, Scope
from tests.detector.world import BLOCK, LEASE, World, clear_blocks

# Few parts, so that prompts often begin alike, and of odd lengths, so that they straddle blocks.
PARTS = ["plain words", "kk and", " PIN", "!", "7", "h", "?", " then more"]
texts = st.lists(st.sampled_from(PARTS), max_size=4).map(lambda parts: "open " + "".join(parts))
TENANTS = [salt(name) for name in "abcd"]
OUTSIDERS = [salt("e", Policy.ISOLATED), salt("f", Policy.DECLARED), "foreign", None]
salts = st.sampled_from(TENANTS * 3 + OUTSIDERS)
engines = st.integers(0, 1)
places = st.integers(0, 50)


@dataclass(frozen=True)
class Sent:
    salt: str
    text: str


class Cluster(RuleBasedStateMachine):
    @initialize(min_tenants=st.integers(1, 3), sentence_chars=st.sampled_from([0, 9]))
    def start(self, min_tenants, sentence_chars):
        self.min_tenants, self.sentence_chars = min_tenants, sentence_chars
        self.world = World(
            2,
            min_tenants=min_tenants,
            guard_sentence_chars=sentence_chars,
            hold_seconds=60,
            safeguard={"cooldown_seconds": 20},
        )
        self.in_transit, self.at_work, self.popular = [], [], []
        self.sent = defaultdict(set)
        """For each digest, the prompts of tenants who may lend that hold it as text."""
        self.owners, self.digest_of = {}, {}
        self.promoted_at, self.rules_at = {}, {}
        self.demoted = {}
        """(boot, digest) to its demote, for as long as no promote has been issued after it."""
        self.heard = set()
        self.watch_orders()

    def watch_orders(self):
        take_orders, to_engine = self.world.take_orders, self.world.to_engine

        def issued():
            for order in (orders := take_orders()):
                for digest in getattr(order, "digests", ()):
                    self.demoted[order.boot, digest] = order
                for digest in (d for grant in getattr(order, "grants", ()) for d in grant.digests):
                    self.demoted.pop((order.boot, digest), None)
            return orders

        def heard(order):
            self.heard.add((order.stream, order.sequence))
            to_engine(order)

        self.world.take_orders, self.world.to_engine = issued, heard

    @rule(
        engine=engines,
        salt=salts,
        text=texts,
        adapter=st.sampled_from(["", "", "", "lora"]),
        image_at=st.sampled_from([None, None, None, 6]),
    )
    def request(self, engine, salt, text, adapter, image_at):
        engine, tokens = self.world.engines[engine], text.encode()
        digests = list(engine.hook.model.digests(adapter, pack_tokens(tokens)))
        own = engine.keys(salt, tokens, adapter) if salt else []
        for key, digest in zip(own, digests, strict=False):
            self.owners[key], self.digest_of[key] = salt, digest
        num_own = next((n for n, key in enumerate(own) if key not in engine.resident), len(own))
        before = set(engine.resident)

        hits = engine.serve(salt, tokens, adapter, image_at)

        assert len(hits) >= min(num_own, (len(tokens) - 1) // BLOCK), "own blocks always hit"
        assert not salt or set(engine.resident) - before <= set(own), "writes are private"
        for position, key in enumerate(hits):
            assert self.digest_of[key] == digests[position], "the same text, model and adapter"
            if self.owners[key] != salt:
                assert image_at is None or (position + 1) * BLOCK <= image_at
                self.check_loan(engine, salt, self.owners[key], digests[: position + 1])
        if salt in TENANTS and image_at is None:
            for digest in digests:
                self.sent[digest].add(Sent(salt, text))

    def check_loan(self, engine, borrower, lender, digests):
        assert borrower in TENANTS and lender in TENANTS
        since = self.world.now - LEASE
        for digest in digests:
            assert self.promoted_at.get(digest, 0) >= since, "promoted within one lease"
            demote = self.demoted.get((engine.hook.mailbox.boot, digest))
            assert not demote or (demote.stream, demote.sequence) not in self.heard
        recent_rules = [keywords for keywords, at in self.rules_at.items() if at >= since]
        voters = {
            sent.salt
            for sent in self.sent[digests[-1]]
            for rules in recent_rules
            if clear_blocks(sent.text, rules, self.sentence_chars) >= len(digests)
        }
        assert lender in voters, "the copy was clear in its owner's own prompt"
        assert len(voters - {borrower}) >= self.min_tenants

    @rule(engine=engines, text=texts, order=st.permutations(TENANTS), count=st.integers(1, 4))
    def popular_prompt(self, engine, text, order, count):
        self.popular = [text, *self.popular[:1]]
        for tenant in order[:count]:
            self.request(engine, tenant, text, "", None)
            self.all_goes_well()

    @rule(engine=engines, text=texts, by_rules=st.booleans(), is_heard_again=st.booleans())
    def demote_is_lost(self, engine, text, by_rules, is_heard_again):
        """Left to chance, these steps would seldom come in a row."""
        self.popular_prompt(engine, text, TENANTS, len(TENANTS))
        if by_rules:
            self.switch_rules()
        else:
            self.demote(0)
        self.world.judge_all()
        self.orders_leave()
        self.wait(LEASE + 1)
        if is_heard_again:
            self.all_goes_well()

    @rule()
    def all_goes_well(self):
        self.world.exchange()
        self.note_promotions()
        self.world.judge_all()
        self.note_promotions()
        self.world.exchange()

    @rule(engine=engines, place=places)
    def evict(self, engine, place):
        if resident := self.world.engines[engine].resident:
            del resident[list(resident)[place % len(resident)]]

    @rule(engine=engines)
    def heartbeat(self, engine):
        self.in_transit += self.world.reports(self.world.engines[engine])

    @precondition(lambda self: self.in_transit)
    @rule(place=places, fate=st.sampled_from(["arrives", "arrives", "lost", "repeated"]))
    def carry(self, place, fate):
        message = self.in_transit.pop(place % len(self.in_transit))
        if fate == "repeated":
            self.in_transit.append(message)
        if fate != "lost":
            deliver = (
                self.world.to_engine if isinstance(message, wire.Order) else self.world.to_detector
            )
            deliver(message)

    @rule(tier=st.integers(1, 3))
    def take_work(self, tier):
        self.at_work += self.world.take_work(tier)

    @precondition(lambda self: self.at_work)
    @rule(place=places, fails=st.booleans())
    def finish_work(self, place, fails):
        tier, work = self.at_work.pop(place % len(self.at_work))
        if fails:
            self.world.casework.retry(work)
        else:
            self.world.finish(tier, work)

    @rule(seconds=st.sampled_from([1, 6, 11, 35]))
    def wait(self, seconds):
        self.world.now += seconds
        self.note_promotions()
        self.world.coordinator.tick()

    @rule(place=places)
    def demote(self, place):
        if runs := list(self.world.coordinator.ledger.tree.promoted_runs()):
            self.world.coordinator.demote([runs[place % len(runs)]], "operator")

    @rule()
    def switch_rules(self):
        self.world.switch_rules("" if self.world.rules else "k")

    @rule()
    def restart_detector(self):
        self.at_work.clear()
        self.world.restart_detector()

    @rule(engine=engines)
    def restart_engine(self, engine):
        self.world.engines[engine] = self.world.new_engine()

    @invariant()
    def orders_leave(self):
        self.note_promotions()
        self.in_transit += self.world.take_orders()

    @invariant()
    def all_that_is_on_offer_may_be_lent(self):
        """What each tenant would get of the popular prompts if it had no copy of its own."""
        for engine, text, tenant in product(self.world.engines, self.popular, TENANTS):
            engine.hook.step()
            no_keys = [b"gone"] * (len(text) // BLOCK)
            prompt = Prompt(Scope.from_salt(tenant), text.encode(), no_keys)
            keys = engine.hook.look_up(prompt, engine.resident.__contains__).keys
            digests = [self.digest_of[key] for key in keys]
            for position, key in enumerate(keys):
                self.check_loan(engine, tenant, self.owners[key], digests[: position + 1])

    def note_promotions(self):
        self.promoted_at |= dict.fromkeys(
            self.world.coordinator.ledger.tree.promoted, self.world.now
        )
        self.rules_at[self.world.rules] = self.world.now

    @invariant()
    def promoted_runs_have_promoted_parents(self):
        tree = self.world.coordinator.ledger.tree
        for digest, run in tree.promoted.items():
            assert digest in run.digests and run.is_promoted
            assert run.parent is tree.root or run.parent.is_promoted

    def teardown(self):
        """The positive control: whatever went before, sharing works, and all is let go in time."""
        world = self.world
        for job in self.at_work:
            world.finish(*job)
        for seconds in (21, 0):
            world.run(seconds)
        text = "open plain words plain words."
        world.share(text, "abc")
        assert world.send("newcomer", text) == len(text) // BLOCK
        for seconds in (0, 61):
            world.run(seconds)
        assert not world.coordinator.ledger.tree.root.children
        assert not world.coordinator.ledger.tree.promoted
        assert world.casework.holdings.num_bytes == 0


TestCluster = Cluster.TestCase
TestCluster.settings = settings(max_examples=100, stateful_step_count=50)
