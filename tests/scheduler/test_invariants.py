"""Hooks and scheduler together, under any order of requests, verdicts, faults and time."""

import tempfile
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from detector.store import SqliteStore
from safekv.evaluation.rig import salt
from scheduler.demotions import Target
from serving_hooks import wire
from serving_hooks.blocks import pack_tokens
from serving_hooks.hook import Prompt
from serving_hooks.scope import SEED_SALT, Policy, Scope
from tests.scheduler.world import BLOCK, LEASE, World, clear_blocks

# Few parts, so that prompts often begin alike, and of odd lengths, so that they straddle blocks.
PARTS = ["plain words", "kk and", " PIN", "!", "7", "h", "?", " then more"]
texts = st.lists(st.sampled_from(PARTS), max_size=4).map(lambda parts: "open " + "".join(parts))
VOTERS = [salt(name) for name in "abcd"]
BORROWERS = [*VOTERS, salt("g", Policy.BORROWS), salt("h", Policy.BORROWS)]
OUTSIDERS = [salt("e", Policy.ISOLATED), salt("f", Policy.DECLARED), "foreign", None]
salts = st.sampled_from(VOTERS + BORROWERS * 2 + OUTSIDERS)
engines = st.integers(0, 1)
places = st.integers(0, 50)


@dataclass(frozen=True)
class Sent:
    salt: str
    text: str


class WorldOnDisk(World):
    def __init__(self, *arguments, **options):
        self.folder = tempfile.TemporaryDirectory()
        super().__init__(*arguments, **options)

    def open_store(self):
        return SqliteStore(Path(self.folder.name))


class Cluster(RuleBasedStateMachine):
    @initialize(min_tenants=st.integers(1, 3), sentence_chars=st.sampled_from([0, 9]))
    def start(self, min_tenants, sentence_chars):
        self.min_tenants, self.sentence_chars = min_tenants, sentence_chars
        self.world = WorldOnDisk(
            2,
            min_tenants=min_tenants,
            guard_sentence_chars=sentence_chars,
            hold_seconds=60,
            safeguard={"cooldown_seconds": 20},
            seeds={"interval_seconds": 10},
        )
        self.in_transit, self.at_work, self.popular = [], [], []
        self.sent = defaultdict(set)
        """For each digest, the voters' prompts that hold it as text."""
        self.owners, self.digest_of = {}, {}
        self.promoted_at, self.rules_at = {}, {}
        self.borrowed = set()
        """(boot, salt, digest) for each block up to the last that a scope was lent."""
        self.demoted = {}
        """(boot, digest) to its demote, for as long as no promote has been issued after it."""
        self.applied = set()
        self.standing = {}
        """The operator's demotions: each id, with the text that it covers."""
        self.watch_orders()

    def watch_orders(self):
        take_orders, to_engine = self.world.take_orders, self.world.to_engine

        def issued():
            for order in (orders := take_orders()):
                if isinstance(order, wire.Demote) and not order.is_lapse:
                    self.demoted |= {(order.boot, digest): order for digest in order.digests}
                for digest in (d for grant in getattr(order, "grants", ()) for d in grant.digests):
                    self.demoted.pop((order.boot, digest), None)
            return orders

        def heard(order):
            self.applied.add((order.stream, order.sequence))
            if isinstance(order, wire.Seed):
                for engine in self.world.engines:
                    self.note_keys(
                        engine, SEED_SALT, memoryview(order.tokens).cast("I"), order.adapter
                    )
            to_engine(order)

        self.world.take_orders, self.world.to_engine = issued, heard

    def note_keys(self, engine, salt, tokens, adapter):
        digests = list(engine.hook.model.digests(adapter, pack_tokens(tokens)))
        own = engine.keys(salt, tokens, adapter) if salt else []
        for key, digest in zip(own, digests, strict=False):
            self.owners[key], self.digest_of[key] = salt, digest
        return digests, own

    @rule(
        engine=engines,
        salt=salts,
        text=texts,
        adapter=st.sampled_from(["", "", "", "lora"]),
        image_at=st.sampled_from([None, None, None, 6]),
    )
    def request(self, engine, salt, text, adapter, image_at):
        engine, tokens = self.world.engines[engine], text.encode()
        engine.step()
        digests, own = self.note_keys(engine, salt, tokens, adapter)
        num_own = next((n for n, key in enumerate(own) if key not in engine.resident), len(own))
        before = set(engine.resident)

        hits = engine.serve(salt, tokens, adapter, image_at)

        assert len(hits) >= min(num_own, (len(tokens) - 1) // BLOCK), "own blocks always hit"
        assert not salt or set(engine.resident) - before <= set(own), "writes are private"
        lent = [position for position, key in enumerate(hits) if self.owners[key] != salt]
        for position, key in enumerate(hits):
            assert self.digest_of[key] == digests[position], "the same text, model and adapter"
        for position in lent:
            assert image_at is None or (position + 1) * BLOCK <= image_at
            self.check_loan(engine, salt, self.owners[hits[position]], digests[: position + 1])
        boot = engine.hook.mailbox.boot
        self.borrowed |= {(boot, salt, d) for d in digests[: max(lent, default=-1) + 1]}
        if salt in VOTERS and image_at is None:
            for digest in digests:
                self.sent[digest].add(Sent(salt, text))

    def check_loan(self, engine, borrower, lender, digests):
        assert borrower in BORROWERS and lender in [*VOTERS, SEED_SALT]
        boot, since = engine.hook.mailbox.boot, self.world.now - LEASE
        if (boot, borrower, digests[-1]) in self.borrowed:
            return
        for digest in digests:
            if (boot, borrower, digest) not in self.borrowed:
                assert self.promoted_at.get(digest, 0) >= since, "promoted within one lease"
                demote = self.demoted.get((boot, digest))
                assert not demote or (demote.stream, demote.sequence) not in self.applied
        recent_rules = [keywords for keywords, at in self.rules_at.items() if at >= since]
        voters = {
            sent.salt
            for sent in self.sent[digests[-1]]
            for rules in recent_rules
            if clear_blocks(sent.text, rules, self.sentence_chars) >= len(digests)
        }
        assert lender in {*voters, SEED_SALT}, "the copy was clear in its owner's own prompt"
        assert len(voters - {borrower}) >= self.min_tenants

    @rule(engine=engines, text=texts, order=st.permutations(BORROWERS), count=st.integers(1, 6))
    def popular_prompt(self, engine, text, order, count):
        self.popular = [text, *self.popular[:1]]
        for tenant in order[:count]:
            self.request(engine, tenant, text, "", None)
            self.all_goes_well()

    @precondition(lambda self: self.popular)
    @rule(engine=engines, part=st.sampled_from(PARTS), count=st.integers(1, 4))
    def next_turn(self, engine, part, count):
        self.popular_prompt(engine, self.popular[0] + part, VOTERS, count)

    @rule(engine=engines, text=texts, by_rules=st.booleans(), is_heard_again=st.booleans())
    def demote_is_lost(self, engine, text, by_rules, is_heard_again):
        """Left to chance, these steps would seldom come in a row."""
        self.popular_prompt(engine, text, BORROWERS, len(BORROWERS))
        if by_rules:
            self.switch_rules()
        else:
            self.demote(text, None)
        self.world.judge_all()
        self.orders_leave()
        self.wait(LEASE + 1)
        if is_heard_again:
            self.all_goes_well()

    @rule()
    def all_goes_well(self):
        for step in ("exchange", "judge_all", "exchange"):
            getattr(self.world, step)()
            self.note_promotions()
        # Whatever was lost before, and whatever a scope has borrowed.
        for engine, text, tenant in product(self.world.engines, self.standing.values(), BORROWERS):
            assert not self.on_offer(engine, tenant, text), "an operator's word lasts"

    @rule(engine=engines, place=places)
    def evict(self, engine, place):
        if resident := self.world.engines[engine].resident:
            del resident[list(resident)[place % len(resident)]]

    @rule(engine=engines)
    def heartbeat(self, engine):
        hook = self.world.engines[engine].hook
        reports = [hook.hello(), hook.mailbox.take_reuse(), *iter(hook.mailbox.take_publish, None)]
        self.in_transit += filter(None, reports)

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
    def take_job(self, tier):
        self.at_work += self.world.take_job(tier)

    @precondition(lambda self: self.at_work)
    @rule(place=places, fails=st.booleans())
    def finish_job(self, place, fails):
        job = self.at_work.pop(place % len(self.at_work))
        (self.world.core.prompts.fail if fails else self.world.finish)(job)

    @rule(seconds=st.sampled_from([1, 6, 11, 35]))
    def wait(self, seconds):
        self.world.now += seconds
        self.note_promotions()
        self.world.scheduler.tick()

    @rule(text=texts, seconds=st.sampled_from([None, 20]))
    def demote(self, text, seconds):
        target = Target(pack_tokens(text.encode()[: 2 * BLOCK]))
        demotion = self.world.scheduler.demote("content", [target], seconds)
        if seconds is None and len(text) < 2 * BLOCK:
            self.world.core.lift(demotion.id)
        elif seconds is None:
            self.standing[demotion.id] = text

    @precondition(lambda self: self.standing)
    @rule()
    def lift(self):
        self.world.scheduler.lift([self.standing.popitem()[0]])

    @rule()
    def switch_rules(self):
        self.world.switch_rules("" if self.world.rules else "k")

    @rule()
    def kill_and_restart_detector(self):
        """What it had not saved is lost."""
        self.at_work.clear()
        self.world.store = self.world.open_store()
        self.world.restart_detector()

    @rule(engine=engines)
    def restart_engine(self, engine):
        self.world.engines[engine] = self.world.new_engine()

    @invariant()
    def orders_leave(self):
        self.note_promotions()
        self.in_transit += self.world.take_orders()

    def on_offer(self, engine, tenant, text):
        """What this tenant would be lent if it had no copy of its own, past the first block."""
        engine.step()
        own = engine.keys(tenant, text.encode())
        prompt = Prompt(Scope.from_salt(tenant), text.encode(), own)
        found = engine.hook.look_up(prompt, lambda key: key in engine.resident and key not in own)
        digests = [self.digest_of[key] for key in found.keys]
        for position, key in enumerate(found.keys):
            self.check_loan(engine, tenant, self.owners[key], digests[: position + 1])
        return found.keys[1:]

    @invariant()
    def all_that_is_on_offer_may_be_lent(self):
        for engine, text, tenant in product(self.world.engines, self.popular, BORROWERS[:5]):
            self.on_offer(engine, tenant, text)

    def note_promotions(self):
        self.promoted_at |= dict.fromkeys(self.world.scheduler.tree.promoted, self.world.now)
        self.rules_at[self.world.rules] = self.world.now

    @invariant()
    def promoted_nodes_have_promoted_parents(self):
        for digest, node in self.world.scheduler.tree.promoted.items():
            assert digest in node.digests and len(node.digests) == node.stop - node.start
            assert node.start == 0 or node.parent.is_promoted

    def teardown(self):
        """The positive control: whatever went before, sharing works, and all is let go in time."""
        world = self.world
        for job in self.at_work:
            world.finish(job)
        world.scheduler.lift(list(self.standing))
        for seconds in (21, 0):
            world.run(seconds)
        text = "open plain words plain words."
        world.share(text, "xyz")
        assert world.offered(text) == world.offered(text, 1) == len(text) // BLOCK
        for seconds in (0, 61):
            world.run(seconds)
        scheduler = world.scheduler
        assert not (scheduler.tree.models() or scheduler.tree.promoted)
        assert core.prompts.held.num_bytes == scheduler.dispatcher.num_open == 0
        assert not scheduler.stats.outcomes["waiting"]
        world.folder.cleanup()


TestCluster = Cluster.TestCase
TestCluster.settings = settings(max_examples=80, stateful_step_count=50)
