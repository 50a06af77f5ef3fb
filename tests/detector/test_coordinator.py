import random

import pytest

from safekv.evaluation.rig import salt
from serving_hooks import wire
from serving_hooks.scope import Policy
from serving_hooks.wire import Mode
from tests.detector.world import BLOCK, GUARD, LEASE, World, account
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
    assert world.coordinator.tally.verdicts[2] == 0, "nobody else wanted it, so it was not read"


def test_a_voter_borrows_only_on_the_votes_of_others():
    world = World()
    world.share(TEXT, "ab")
    engine = world.engines[0]

    def b_after_losing_its_copy():
        for key in engine.keys(salt("b"), TEXT.encode()):
            del engine.resident[key]
        return world.send("b", TEXT)

    assert b_after_losing_its_copy() == 0
    world.share(TEXT, "c")
    assert b_after_losing_its_copy() == BLOCKS


def test_a_new_copy_is_lent_once_every_old_one_is_gone(world):
    world.engines[0].resident.clear()
    assert world.send("d", TEXT) == 0
    assert world.send("e", TEXT) == 0, "not before it has been cleared"
    world.run()
    assert world.send("f", TEXT) == BLOCKS


def test_votes_count_across_engines():
    world = World(num_engines=2)
    world.send("a", TEXT, engine=0)
    world.share(TEXT, "b", engine=1)
    assert [world.send("c", TEXT, engine) for engine in (0, 1)] == [BLOCKS, BLOCKS]


def test_a_prefix_in_steady_use_outlives_its_first_votes(world):
    for minute in range(60):
        world.run(60)
        assert world.send("defg"[minute % 4], TEXT) == BLOCKS
    assert not world.coordinator.tally.demotions
    world.run()
    world.run(world.settings.hold_seconds)
    assert world.send("h", TEXT) == 0


def test_a_long_prompt_is_read_in_turns_to_its_end():
    world, text = World(), "word " * 4000
    world.share(text)
    assert world.coordinator.tally.verdicts[2] == 10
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
    assert world.coordinator.tally.events["prompts"] == 1


def test_a_demoted_prefix_rests_and_is_then_judged_strictly(world):
    coordinator = world.coordinator
    assert coordinator.demote(coordinator.ledger.tree.root.children.values(), "operator") == BLOCKS
    world.run(world.settings.safeguard.cooldown_seconds - 1)
    world.share(TEXT, "de")
    assert world.send("f", TEXT) == 0
    world.now += 1
    coordinator.tick()
    [job] = world.take_work(2)
    assert (job[1].passage.start, job[1].passage.low) == (0, coordinator.threshold.strictest)
    world.finish(*job)
    world.run()
    assert world.send("g", TEXT) == BLOCKS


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
    for job in world.take_work(1) + world.take_work(1):
        world.finish(*job)
    jobs = world.take_work(2) + world.take_work(2)
    world.switch_rules("k")
    for job in jobs:
        world.finish(*job)
    assert not world.coordinator.ledger.tree.promoted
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
    world.finish(*world.take_work(1)[0])
    while jobs := world.take_work(2):
        world.casework.retry(jobs[0][1])
    world.run()
    assert world.coordinator.tally.events["abandoned_prompts"] == 1
    assert (world.send("b", TEXT), world.send("a", TEXT)) == (0, BLOCKS)


def test_a_flood_pushes_out_only_its_own_prompts():
    world = World(max_held_bytes="1MiB")
    world.send("a", TEXT)
    for number in range(2000):
        world.send("flooder", f"{number} {TEXT}")
    world.share(TEXT, "b")
    assert world.casework.holdings.num_bytes <= 2**20
    assert world.coordinator.tally.outcomes["shed"] > 1500
    assert world.send("c", TEXT) == BLOCKS


def test_a_failed_second_look_demotes(world):
    world.casework.second_looks.extend(
        next(world.coordinator.ledger.tree.promoted_runs()).votes[account("a")]
    )
    [(_, inquiry)] = world.take_work(2)
    assert (inquiry.passage.start, inquiry.passage.low) == (
        0,
        world.coordinator.threshold.strictest,
    )
    world.casework.finish_reading(inquiry, Reading(Finding(22, 30, 2, "name"), ()))
    world.run()
    assert world.send("d", TEXT) == (22 - GUARD) // BLOCK


def test_the_kill_switch_isolates_and_outlasts_the_detector(world):
    world.coordinator.switch_mode(Mode.OFF)
    world.run()
    assert (world.send("d", TEXT), world.send("d", TEXT)) == (0, BLOCKS)
    world.restart_detector()
    world.run()
    world.share(TEXT, "efg")
    assert world.send("h", TEXT) == 0
    assert world.coordinator.tally.events["prompts"] == 0
    world.coordinator.switch_mode(Mode.LIVE)
    world.run()
    world.share(TEXT, "ef")
    assert world.send("i", TEXT) == BLOCKS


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
        return world.coordinator.tally.served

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
    assert [type(order) for order in world.take_orders()] == [wire.AskPieces]
    assert world.coordinator.tally.events["unexpected_reports"] == 1


def test_each_loan_is_on_record_and_a_lost_count_is_marked(world):
    world.run()
    [loan] = [record for record in world.records if record["kind"] == "loan"]
    assert (loan["borrower"], loan["blocks"], loan["count"]) == (account("control"), BLOCKS, 1)
    assert loan["lender"] in map(account, "abc")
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
        world.coordinator.tick()
        looks += [prompt.account for prompt in world.casework.second_looks]
        world.run()
    assert len(looks) == world.coordinator.tally.events["second_looks"] == 100
    assert set(looks) <= set(map(account, "abc"))
    assert world.send("d", TEXT) == BLOCKS


def test_a_backlog_counts_as_waiting_and_not_as_unwanted():
    world = World()
    for tenant, text in (("a", TEXT), ("b", TEXT), ("c", "one tenant's text"), ("d", "card 4111")):
        world.send(tenant, text)
        world.exchange()
        world.finish(*world.take_work(1)[0])
    world.coordinator.tick()
    assert +world.coordinator.tally.outcomes == {"waiting": 2, "unwanted": 1, "tier1": 1}
    world.run()
    assert +world.coordinator.tally.outcomes == {"tier2": 2, "unwanted": 1, "tier1": 1}


def test_taking_a_value_off_the_allow_list_demotes_what_holds_it():
    world, allowed = World(), ((22, 29),)
    for tenant in "ab":
        world.send(tenant, TEXT)
        world.exchange()
        world.casework.finish_scan(world.take_work(1)[0][1], None, allowed)
    [job] = world.take_work(2)
    assert job[1].passage.allowed == allowed
    world.finish(*job)
    world.run()
    assert world.send("c", TEXT) == BLOCKS
    world.switch_rules("z")
    world.run()
    assert world.send("d", TEXT) == (22 - GUARD) // BLOCK
