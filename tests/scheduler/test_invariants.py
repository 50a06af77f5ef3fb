"""Hooks and scheduler together, under any order of requests, verdicts, faults and time.

Every step is taken in two worlds, which differ only in the text that one default tenant sends.
"""

from collections import defaultdict
from itertools import product

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from safekv.bench.harness.detector import salt
from safekv.bench.harness.modelless_engine import ModellessEngine
from scheduler.store import MemoryStore
from scheduler.tree import ids_along
from serving_hooks import wire
from serving_hooks.blocks import pack_tokens
from serving_hooks.hook import Prompt
from serving_hooks.pins import RETIRED_SECONDS
from serving_hooks.scope import SEED_SALT, Policy
from tests.scheduler.world import BLOCK, LEASE, World, clear_blocks

# Few parts, so that prompts often begin alike, and of odd lengths, so that they straddle blocks.
PARTS = ["plain words", "kk and", " PIN", "!", "7", "h", "?", " then more"]
texts = st.lists(st.sampled_from(PARTS), max_size=4).map(lambda parts: "open " + "".join(parts))
DECLARED = "open declared text"
VOTERS = [salt(name) for name in "abcd"]
PROBER, VICTIM = salt("g", Policy.BORROWS), salt("victim", Policy.BORROWS)
BORROWERS = [*VOTERS, PROBER, salt("h", Policy.BORROWS)]
OUTSIDERS = [salt("e", Policy.ISOLATED), "foreign", None]
DECLARED_ONLY = salt("f", Policy.DECLARED)
salts = st.sampled_from([*VOTERS, *BORROWERS * 2, *OUTSIDERS, DECLARED_ONLY])
engines = st.integers(0, 1)
places = st.integers(0, 50)
CACHE_BLOCKS = (50, 150)
"""So small that the caches turn over, and that the first one's reserve is often full."""


class FixedStore(MemoryStore):
    """Its secrets are fixed, so that both worlds rank equal prefixes alike."""

    def secret(self, name):
        return name * 16


class Twin(World):
    def __init__(self, **settings):
        super().__init__(0, **settings)
        self.engines += map(self.engine_number, (0, 1))
        self.in_transit, self.at_work = [], []
        self.run()

    def open_store(self):
        return FixedStore()

    def engine_number(self, number):
        return self.new_engine(CACHE_BLOCKS[number], declared=[DECLARED.encode()])

    def lent(self, engine, tenant, text):
        """The blocks that this tenant would be lent, if it had none of its own."""
        engine = self.engines[engine]
        engine.step()
        loan = engine.hook.look_up(Prompt(tenant, text.encode()))
        return (
            [key for key in loan.seed.pin[: loan.num_blocks] if engine.is_cached(key)]
            if loan
            else []
        )


class Cluster(RuleBasedStateMachine):
    @initialize(min_tenants=st.integers(1, 3), sentence_chars=st.sampled_from([0, 9]))
    def start(self, min_tenants, sentence_chars):
        self.min_tenants, self.sentence_chars = min_tenants, sentence_chars
        chosen = {"min_tenants": min_tenants, "guard_sentence_chars": sentence_chars}
        times = {"hold_seconds": 60, "vote_seconds": 120, "safeguard": {"cooldown_seconds": 20}}
        self.worlds = [Twin(**chosen, **times) for _ in range(2)]
        self.world = self.worlds[0]
        """The one that is checked against the right answers."""
        self.popular = [DECLARED]
        self.declared = set(self.digests(DECLARED))
        self.sent = defaultdict(set)
        """For each digest, the voters and their prompts that hold it as text."""
        self.promoted_at, self.rules_at = {}, {}
        self.borrowed = set()
        """(boot, salt, digest) for each block that was on offer to one of a scope's requests."""
        self.standing = []
        """The operator's demotions: the text of each, and its id in each world."""

    def digests(self, text):
        return list(self.world.model.digests(pack_tokens(text.encode())))

    @rule(
        engine=engines,
        salt=salts,
        text=texts | st.just(f"{DECLARED} and on"),
        adapter=st.sampled_from(["", "", "", "lora"]),
        image_at=st.sampled_from([None, None, None, 6]),
    )
    def request(self, engine, salt, text, adapter="", image_at=None):
        self.worlds[1].engines[engine].serve(salt, text.encode(), adapter, image_at)
        on_offer = self.world.lent(engine, salt or "", text[:image_at])
        engine, digests = self.world.engines[engine], self.digests(text)
        own = engine.keys(salt + adapter, text.encode()) if salt else []
        num_own = next((n for n, key in enumerate(own) if key not in engine.resident), len(own))
        before, pinned = set(engine.resident), set(engine.pinned)

        hits = engine.serve(salt, text.encode(), adapter, image_at)

        assert len(hits) >= min(num_own, (len(text) - 1) // BLOCK), "own blocks always hit"
        assert not salt or set(engine.resident) - before <= set(own), "writes are private"
        assert set(engine.pinned) == pinned, "no request moves a pin"
        assert [digest for _, digest in hits] == digests[: len(hits)], "the same text"
        for position, key in enumerate(hits):
            if key not in own:
                assert key[0] == SEED_SALT and key in pinned and not adapter
                assert image_at is None or (position + 1) * BLOCK <= image_at
                self.check_loan(engine, salt, digests[: position + 1])
        if not adapter:
            self.borrowed |= {(engine.hook.mailbox.boot, salt, digest) for _, digest in on_offer}
        if salt in VOTERS and image_at is None and not adapter:
            for digest in digests:
                self.sent[digest].add((salt, text))

    def check_loan(self, engine, borrower, digests):
        assert borrower in [*BORROWERS, DECLARED_ONLY]
        if digests[-1] in self.declared:
            return
        assert borrower != DECLARED_ONLY
        if (engine.hook.mailbox.boot, borrower, digests[-1]) in self.borrowed:
            return
        since = self.world.now - LEASE
        assert self.promoted_at.get(digests[-1], 0) >= since, "promoted within one lease"

        def voters_under(all_rules):
            return {
                voter
                for (voter, text), rules in product(self.sent[digests[-1]], all_rules)
                if clear_blocks(text, rules, self.sentence_chars) >= len(digests)
            }

        assert len(voters_under(self.rules_at)) >= self.min_tenants
        assert voters_under([rules for rules, at in self.rules_at.items() if at >= since])

    @rule(engine=engines, other=texts, place=places, count=st.integers(1, 12))
    def victim_sends_and_the_cache_turns_over(self, engine, other, place, count):
        sent = self.popular[place % len(self.popular)], other
        for number, (world, text) in product(range(count), zip(self.worlds, sent, strict=True)):
            world.engines[engine].serve(VICTIM, f"{text} and a question".encode())
            world.engines[engine].serve(salt(f"{number}", Policy.BORROWS), b"x" * 60)

    @rule(engine=engines, text=texts, order=st.permutations(BORROWERS), count=st.integers(1, 6))
    def popular_prompt(self, engine, text, order, count):
        self.popular = [text, *self.popular[:2]]
        for tenant in order[:count]:
            self.request(engine, tenant, text)
            self.all_goes_well()

    @rule(engine=engines, part=st.sampled_from(PARTS), count=st.integers(1, 4))
    def next_turn(self, engine, part, count):
        self.popular_prompt(engine, self.popular[0] + part, VOTERS, count)

    @rule(engine=engines, text=texts, by_rules=st.booleans(), is_heard_again=st.booleans())
    def demotion_is_lost(self, engine, text, by_rules, is_heard_again):
        """Left to chance, these steps would seldom come in a row."""
        self.popular_prompt(engine, text, BORROWERS, len(BORROWERS))
        if by_rules:
            self.switch_rules()
        else:
            self.demote(text, None)
        for world in self.worlds:
            world.judge_all()
        self.orders_leave()
        self.wait(LEASE + 1)
        if is_heard_again:
            self.all_goes_well()

    @rule()
    def all_goes_well(self):
        for step, world in product(("exchange", "judge_all", "exchange"), self.worlds):
            getattr(world, step)()
            self.note_promotions()
        # Whatever was lost before, and whatever a scope has borrowed.
        for engine, (text, _), tenant in product((0, 1), self.standing, BORROWERS):
            for world in self.worlds:
                lent = world.lent(engine, tenant, f"{text} and more")
                assert len(lent) <= len(text) // BLOCK, "an operator's word lasts"

    @rule(engine=engines)
    def reset_cache(self, engine):
        for world in self.worlds:
            world.engines[engine].hook.unpin_all()
            world.engines[engine].resident.clear()

    @rule(engine=engines)
    def heartbeat(self, engine):
        for world in self.worlds:
            mailbox = world.engines[engine].hook.mailbox
            reports = [world.engines[engine].hook.hello(), *iter(mailbox.take_publish, None)]
            world.in_transit += filter(None, [*reports, mailbox.take_reuse()])

    @precondition(lambda self: self.world.in_transit)
    @rule(place=places, fate=st.sampled_from(["arrives", "arrives", "lost", "repeated"]))
    def carry(self, place, fate):
        for world in self.worlds:
            message = world.in_transit.pop(place % len(world.in_transit))
            if fate == "repeated":
                world.in_transit.append(message)
            if fate != "lost":
                (world.to_engine if isinstance(message, wire.Order) else world.to_detector)(message)

    @rule(tier=st.integers(1, 3))
    def take_job(self, tier):
        for world in self.worlds:
            world.at_work += world.take_job(tier)

    @precondition(lambda self: self.world.at_work)
    @rule(place=places, fails=st.booleans())
    def finish_job(self, place, fails):
        for world in self.worlds:
            job = world.at_work.pop(place % len(world.at_work))
            (world.core.prompts.fail if fails else world.finish)(job)

    @rule(seconds=st.sampled_from([1, 6, 11, 35, 70]))
    def wait(self, seconds):
        for world in self.worlds:
            world.now += seconds
            self.note_promotions()
            world.scheduler.tick()

    @rule(text=texts, seconds=st.sampled_from([None, 20]))
    def demote(self, text, seconds):
        ids = [world.demote_text(text, seconds).id for world in self.worlds]
        if seconds is None:
            self.standing.append((text, ids))

    @precondition(lambda self: self.standing)
    @rule()
    def lift(self):
        for world, demotion_id in zip(self.worlds, self.standing.pop()[1], strict=True):
            world.core.lift(demotion_id)

    @rule()
    def switch_rules(self):
        for world in self.worlds:
            world.switch_rules("" if world.rules else "k")

    @rule()
    def restart_detector(self):
        for world in self.worlds:
            world.at_work.clear()
            world.restart_detector()

    @rule(engine=engines)
    def restart_engine(self, engine):
        for world in self.worlds:
            world.engines[engine] = world.engine_number(engine)

    @invariant()
    def orders_leave(self):
        self.note_promotions()
        for world in self.worlds:
            world.in_transit += world.take_orders()

    @invariant()
    def a_prober_is_lent_the_same_whatever_the_victim_sent_and_only_what_it_may_be(self):
        for engine, text, tenant in product((0, 1), self.popular, (VOTERS[0], PROBER)):
            one, other = (world.lent(engine, tenant, text) for world in self.worlds)
            assert one == other
            for length in range(1, len(one) + 1):
                self.check_loan(self.world.engines[engine], tenant, self.digests(text)[:length])

    @invariant()
    def pins_stay_within_the_reserve(self):
        for engine, size in zip(self.world.engines, CACHE_BLOCKS, strict=True):
            assert len(engine.pinned) <= size / 5

    def note_promotions(self):
        world = self.world
        for path in world.core.tree.promoted_paths(world.model):
            tokens = b"".join(node.tokens for node in path)
            assert world.core.tree.ids_of(world.model, tokens) == ids_along(path)
            assert len(path[-1].voters) >= self.min_tenants
            self.promoted_at |= dict.fromkeys(world.model.digests(tokens), world.now)
        self.rules_at[world.rules] = world.now

    def teardown(self):
        """The positive control: whatever went before, sharing works, and all is let go in time."""
        world = self.world
        for job in world.at_work:
            world.finish(job)
        while self.standing:
            self.lift()
        for seconds in (21, 0):
            world.run(seconds)
        text = "open plain words plain words."
        world.share(text, "vwxyz")
        assert world.offered(text, 1) == len(text) // BLOCK
        for seconds in (0, 121, RETIRED_SECONDS):
            world.run(seconds)
        prompts = world.core.prompts
        assert not world.core.tree.roots
        assert prompts.held.num_bytes == prompts.votes.standing.num_bytes == 0
        assert not (prompts.dispatcher.num_open or world.stats.outcomes["waiting"])
        assert {digest for engine in world.engines for _, digest in engine.pinned} == self.declared
        assert not any(engine.hook.counters["hook_faults"] for engine in world.engines)


TestCluster = Cluster.TestCase
TestCluster.settings = settings(max_examples=80, stateful_step_count=50)


def test_without_pins_the_two_worlds_come_apart(monkeypatch):
    """The control for the comparison of the two worlds."""
    monkeypatch.setattr(ModellessEngine, "pin", ModellessEngine.store)
    cluster = Cluster()
    cluster.start(min_tenants=3, sentence_chars=0)
    cluster.victim_sends_and_the_cache_turns_over(0, "open other", 0, count=12)
    with pytest.raises(AssertionError):
        cluster.a_prober_is_lent_the_same_whatever_the_victim_sent_and_only_what_it_may_be()
