import random

import pytest

from safekv.bench.harness.detector import salt
from serving_hooks import wire
from serving_hooks.scope import Policy
from serving_hooks.wire import Mode
from tests.scheduler.world import BLOCK, GUARD, LEASE, World, account
from tiers.base import Finding, Reading
from tiers.classifier.windows import REACH_CHARS

TEXT = "a system prompt with a keyword in it, and no more."
BLOCKS = len(TEXT) // BLOCK


@pytest.fixture
def world():
    world = World()
    world.share(TEXT, "abc")
    assert world.send("control", TEXT) == BLOCKS
    return world


def test_one_account_cannot_promote_whatever_it_repeats():
    world = World()
    world.share(TEXT, "aaaa")
    assert world.send("b", TEXT) == 0
    assert world.send("a", TEXT) == BLOCKS


def test_a_voter_that_has_lost_its_copy_borrows_like_anyone():
    world = World()
    world.share(TEXT, "ab")
    world.engines[0].resident.clear()
    assert world.send("b", TEXT) == BLOCKS


def test_votes_meet_within_a_day_and_unpromoted_text_is_not_kept_that_long():
    world = World(min_tenants=3)
    for tenant in "ab":
        world.share(TEXT, tenant)
        world.run(11 * 3600)
        assert not list(world.core.prompts.held)
    assert not world.core.tree.promoted_text(world.model, next(iter(world.core.prompts.votes)).ids)
    world.share(TEXT, "c")
    assert world.offered(TEXT) == BLOCKS
    world.run(2 * 3600)
    assert world.offered(TEXT) == 0, "the first vote is a day old"
    world.share(TEXT, "a")
    assert world.offered(TEXT) == BLOCKS


def test_a_change_of_rules_keeps_promoted_text_and_voids_the_other_votes():
    world, long, waiting = World(), TEXT * 20, "one voter has sent this, and long ago."
    world.share(long)
    world.share(waiting, "a")
    world.run(world.settings.hold_seconds)
    world.switch_rules("z")
    world.run()
    assert world.offered(long) == (len(long) - REACH_CHARS - GUARD) // BLOCK, (
        "what followed is gone"
    )
    world.share(waiting, "b")
    assert world.offered(waiting) == 0
    world.share(waiting, "a")
    assert world.offered(waiting) == len(waiting) // BLOCK


def test_a_new_rule_reaches_promoted_text_whose_prompts_are_gone():
    world, text = World(), f"{'plain words ' * 60}{TEXT * 20}"
    world.share(text)
    world.run(world.settings.hold_seconds)
    world.switch_rules("k")
    world.run()
    assert world.offered(text) == (text.index("k") - GUARD) // BLOCK


def test_held_prompts_are_judged_again_when_a_rule_is_taken_away():
    world = World()
    world.switch_rules("k")
    world.share(TEXT)
    assert world.offered(TEXT) < BLOCKS
    world.switch_rules("")
    world.run()
    assert world.offered(TEXT) == BLOCKS


def test_votes_count_across_engines():
    world = World(num_engines=2)
    world.send("a", TEXT, engine=0)
    world.share(TEXT, "b", engine=1)
    assert [world.send("c", TEXT, engine) for engine in (0, 1)] == [BLOCKS, BLOCKS]


def test_a_prefix_in_steady_use_outlives_its_first_votes(world):
    for hour in range(60):
        world.run(3600)
        assert world.send("defg"[hour % 4], TEXT) == BLOCKS
    assert not +world.stats.demotions
    world.run()
    world.run(world.settings.vote_seconds)
    assert world.send("h", TEXT) == 0


def test_a_long_prompt_is_read_in_turns_to_its_end():
    world, text = World(), "word " * 3000
    world.share(text)
    assert world.stats.tiers[2]["verdicts"] == 8
    assert world.send("c", text + "x") == len(text) // BLOCK


def test_the_end_of_a_text_that_goes_on_unseen_stays_private():
    world, tokens = World(), b"word " * 400
    for tenant in "ab":
        world.engines[0].serve(salt(tenant), tokens, image_at=1500)
    world.run()
    assert len(world.engines[0].serve(salt("c"), tokens)) == (1500 - REACH_CHARS - GUARD) // BLOCK


@pytest.mark.parametrize("policy", [Policy.ISOLATED, Policy.DECLARED])
def test_only_the_detected_policy_sends_text(policy):
    world = World()
    world.engines[0].serve(salt("a", policy), TEXT.encode())
    world.share(TEXT, "b")
    assert world.stats.events["prompts"] == 1


def test_a_new_rule_demotes_from_its_match_on(world):
    world.switch_rules("k")
    world.run()
    assert world.send("d", TEXT) == (TEXT.index("k") - GUARD) // BLOCK
    assert world.send("a", TEXT) == BLOCKS


def test_no_lease_is_renewed_until_the_new_rules_have_checked_it(world):
    world.switch_rules("z")
    world.now += LEASE
    world.exchange()
    assert world.send("d", TEXT) == 0
    world.run()
    assert world.send("e", TEXT) == BLOCKS


def test_a_verdict_from_before_a_switch_is_void():
    world = World()
    for tenant in "ab":
        world.send(tenant, TEXT)
    world.exchange()
    for job in world.take_job(1) + world.take_job(1):
        world.finish(job)
    jobs = world.take_job(2) + world.take_job(2)
    world.switch_rules("k")
    for job in jobs:
        world.finish(job)
    assert not world.core.listings.promoted(world.model)
    world.run()
    assert world.send("c", TEXT) == (TEXT.index("k") - GUARD) // BLOCK


def test_doubt_stays_private_without_tier3_and_is_settled_with_it():
    text = "is it fine? it seems to be."
    with_tier3, without = World(), World(tier3={"enabled": False})
    for world in (with_tier3, without):
        world.share(text)
    assert with_tier3.send("c", text) == len(text) // BLOCK
    assert without.send("c", text) == (text.index("?") - GUARD) // BLOCK


def test_a_prompt_that_keeps_killing_its_worker_is_given_up():
    world = World(min_tenants=1)
    world.send("a", TEXT)
    world.exchange()
    world.finish(world.take_job(1)[0])
    while jobs := world.take_job(2):
        world.core.prompts.fail(jobs[0])
    world.run()
    assert world.stats.events["abandoned_prompts"] == 1
    assert (world.send("b", TEXT), world.send("a", TEXT)) == (0, BLOCKS)


def test_a_flood_pushes_out_only_its_own_prompts():
    world = World(max_held_bytes="1MiB")
    world.send("a", TEXT)
    for number in range(2000):
        world.send("flooder", f"{number} {TEXT}")
    world.share(TEXT, "b")
    assert world.core.prompts.held.num_bytes <= 2**20
    assert world.stats.outcomes["shed"] > 1500
    assert world.send("c", TEXT) == BLOCKS


def test_with_the_store_full_a_longer_common_prompt_is_still_shared():
    world, draw = World(max_held_bytes="1MiB", min_tenants=3), random.Random(0)
    common = "a long system prompt. " * 120

    def others_send(count):
        for _ in range(count):
            world.send(f"{draw.random()}", "".join(draw.choices("abcdefg ", k=2000)))
        world.run(1)

    others_send(100)
    for tenant in "abc":
        world.send(tenant, common)
        others_send(10)
    others_send(100)
    assert world.stats.events["shed_prompts"] > 100
    assert world.offered(common) == len(common) // BLOCK


def test_a_failed_second_look_demotes():
    world = World(second_looks_per_minute=1)
    world.share(TEXT)
    world.now += 60
    world.scheduler.tick()
    world.finish(*world.take_job(1))
    [job] = world.take_job(2)
    assert (job.task.start, job.task.low) == (0, world.scheduler.monitor.threshold.strictest)
    world.read_one = lambda passage: Reading(Finding(22, 30, 2, "name"), ())
    world.finish(job)
    world.run()
    assert world.send("d", TEXT) == (22 - GUARD) // BLOCK
    assert world.stats.demotions["second_look"] == 1


def test_the_kill_switch_isolates_and_outlasts_the_detector_and_the_engine(world):
    world.core.switch_mode(Mode.OFF)
    world.run()
    assert (world.send("d", TEXT), world.send("d", TEXT)) == (0, BLOCKS)
    world.engines[0] = world.new_engine()
    world.restart_detector()
    world.run()
    world.share(TEXT, "efg")
    assert world.send("h", TEXT) == 0
    assert world.stats.events["prompts"] == 0
    world.core.switch_mode(Mode.LIVE)
    world.run()
    world.share(TEXT, "ef")
    assert world.send("i", TEXT) == BLOCKS


@pytest.mark.parametrize("mode", [Mode.OFF, Mode.LIVE])
def test_after_the_kill_switch_queued_prompts_are_neither_sent_nor_admitted(mode):
    world = World()
    mailbox = world.engines[0].hook.mailbox
    world.send("a", TEXT)
    in_flight = mailbox.take_publish()
    world.send("b", TEXT)
    world.core.switch_mode(mode)
    for order in world.take_orders():
        world.to_engine(order)
    world.to_detector(in_flight)
    assert (mailbox.take_publish() is not None) == (mode is Mode.LIVE)
    assert world.stats.events["prompts"] == (mode is Mode.LIVE)


def test_the_kill_switch_reaches_an_engine_that_serves_isolated():
    world = World(num_engines=0)
    world.engines.append(world.new_engine(declared=[TEXT.encode()], isolated_because="tokenizer"))
    world.run()
    world.share(TEXT, "a")
    assert world.offered(TEXT) == BLOCKS
    assert [engine.hello.isolated_because for engine in world.core.engines] == ["tokenizer"]
    assert world.stats.events["prompts"] == 0
    world.core.switch_mode(Mode.OFF)
    world.run()
    assert world.offered(TEXT) == 0


@pytest.mark.parametrize(("policy", "finds"), [(Policy.BORROWS, 0), (Policy.DETECTED, BLOCKS)])
def test_default_tenants_cast_no_vote_however_many(policy, finds):
    world = World()
    for number in range(20):
        world.send(f"tenant {number}", TEXT, policy=policy)
        world.run()
    assert world.offered(TEXT) == finds


@pytest.mark.parametrize("lookahead", [1, BLOCK, BLOCK + 1])
def test_with_a_drafter_a_block_is_lent_only_if_the_tokens_after_it_are_promoted(lookahead):
    world, head = World(lookahead=lookahead), "forty characters of a system prompt here"
    for tenant in "ab":
        world.send(tenant, f"{head}{tenant} goes on in its own way")
    world.run()
    assert world.offered(f"{head}a goes on") == (len(head) - lookahead) // BLOCK


def test_shadow_mode_lends_nothing_and_predicts_the_live_saving():
    def served(mode):
        world, draw = World(mode=mode), random.Random(1)
        systems = ["".join(draw.choices("abcdefg ", k=draw.randint(40, 400))) for _ in range(30)]
        for _ in range(1500):
            system = draw.choices(systems, [1 / rank for rank in range(1, 31)])[0]
            world.send(
                f"tenant {draw.randrange(60)}", system + "".join(draw.choices("xyz 7", k=30))
            )
            world.run(0.2)
        return world.stats.served

    isolated, shadow, live = served("off"), served("shadow"), served("live")
    assert (shadow["own_tokens"], shadow["borrowed_tokens"]) == (isolated["own_tokens"], 0)
    saving = live["own_tokens"] + live["borrowed_tokens"] - isolated["own_tokens"]
    assert saving > 50_000
    assert shadow["shadow_tokens"] == pytest.approx(saving, rel=0.05)


def test_a_vocabulary_that_is_not_the_engines_own_is_refused():
    world = World(num_engines=0)
    engine = world.new_engine()
    hello = engine.hook.hello()
    world.to_detector(hello)
    world.to_detector(wire.Pieces(hello.boot, [b"harmless"] * 256))
    assert wire.AskPieces in map(type, world.take_orders())
    assert not world.core.engines.vocabularies
    assert world.stats.events["unexpected_reports"] == 1


def test_each_loan_is_on_record_and_a_lost_count_is_marked(world):
    world.run()
    [loan] = [record for record in world.records if record["kind"] == "loan"]
    assert (loan["borrower"], loan["blocks"], loan["count"]) == (account("control"), BLOCKS, 1)
    assert [(loan["prefix"],)] == world.rows("prefix")
    assert [r["prefix"] for r in world.records if r["kind"] == "promote"] == [loan["prefix"]]
    assert "gap" not in [record["kind"] for record in world.records]

    world.send("d", TEXT)
    world.engines[0].hook.mailbox.take_reuse()
    world.run()
    assert [record["kind"] for record in world.records].count("gap") == 1


def test_the_audit_budget_is_spent_exactly_and_mostly_where_most_is_at_risk():
    world = World(second_looks_per_minute=2, hold_seconds=86400)
    world.share(TEXT * 20, "abc")
    world.share("a short prefix of little value", "xyz")
    looks = []
    for _ in range(50):
        world.now += 60
        world.scheduler.tick()
        while jobs := world.take_job(1):
            looks.append(jobs[0].task.stop)
            world.finish(jobs[0])
        world.run()
    assert len(looks) == world.stats.events["second_looks"] == 100
    assert set(looks) == {len(TEXT * 20) // BLOCK}
    assert world.send("d", TEXT) == BLOCKS


def test_a_backlog_counts_as_waiting():
    world = World()
    for tenant, text in (("a", TEXT), ("b", TEXT), ("c", "4111 is a card")):
        world.send(tenant, text)
        world.exchange()
        world.finish(world.take_job(1)[0])
    assert +world.stats.outcomes == {"waiting": 2, "tier1": 1}
    world.run()
    assert +world.stats.outcomes == {"tier2": 2, "tier1": 1}


def test_taking_a_value_off_the_allow_list_demotes_what_holds_it():
    world = World()
    world.allowed, passed_over, read_one = ((22, 29),), set(), world.read_one
    world.read_one = lambda passage: passed_over.add(passage.allowed) or read_one(passage)
    world.share(TEXT)
    assert passed_over == {world.allowed}
    assert world.send("c", TEXT) == BLOCKS
    world.allowed = ()
    world.switch_rules("z")
    world.run()
    assert world.send("d", TEXT) == (22 - GUARD) // BLOCK
