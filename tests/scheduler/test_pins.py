"""What is lent is pinned, within a reserve that only the operator and the voters can move."""

import pytest

from safekv.bench.harness.modelless_engine import ModellessEngine
from scheduler.declarations import rank_names
from scheduler.views.pins import pin_totals
from serving_hooks.pins import RETIRED_SECONDS
from serving_hooks.scope import Policy
from serving_hooks.templates import Template
from tests.scheduler.world import BLOCK, LEASE, World, declaring

GUESSES = [f"{letter * 39}." for letter in "mnop"]
BLOCKS = 10


def turn_over(world, victim_sends):
    for number in range(100):
        world.send("victim", victim_sends, policy=Policy.BORROWS)
        world.send(f"other {number}", "x" * 100, policy=Policy.BORROWS)


def promoting(texts, max_blocks):
    world = World(0)
    world.engines.append(world.new_engine(max_blocks))
    for text in texts:
        world.share(text)
    return world


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("is_pinned", [True, False])
def test_after_the_cache_has_turned_over_all_guesses_get_the_same(
    monkeypatch, is_declared, is_pinned
):
    if not is_pinned:
        monkeypatch.setattr(ModellessEngine, "pin", ModellessEngine.store)
    texts = {text[0]: f"{text} " for text in GUESSES}
    world = declaring(texts, max_blocks=250) if is_declared else promoting(GUESSES, 250)
    turn_over(world, f"{GUESSES[2]} and a question")
    assert list(map(world.offered, GUESSES)) == ([BLOCKS] * 4 if is_pinned else [0, 0, BLOCKS, 0])


def test_a_default_tenant_borrows_on_a_replica_that_no_voter_uses_and_on_a_new_one():
    world = World(2)
    world.share(GUESSES[0])
    world.engines.append(world.new_engine())
    world.run()
    assert [world.offered(GUESSES[0], engine) for engine in range(3)] == [BLOCKS] * 3
    assert world.stats.served["requests"] == 2, "a seed is no tenant's traffic"
    assert world.stats.served["seed_tokens"] == 3 * BLOCKS * BLOCK


def test_declarations_come_first_and_then_the_most_voters_and_the_rest_is_reported():
    world = declaring({"by hand": f"{GUESSES[0]} "}, max_blocks=5 * 25)
    for text, voters in zip(GUESSES[1:], ("abc", "ab", "abcd"), strict=True):
        world.share(text, voters)
    world.run(60)
    turn_over(world, GUESSES[2])
    assert list(map(world.offered, GUESSES)) == [BLOCKS, 5, 0, BLOCKS]
    totals = {"pinned_tokens": 25 * BLOCK, "seeding_tokens": 0, "unfit_tokens": 15 * BLOCK}
    assert [pin_totals(world.core, engine) for engine in world.core.engines] == [totals]
    assert sorted(world.rows("pinned_tokens")) == [(0,), (20,), (40,), (40,)]
    assert len(world.engines[0].pinned) == 25


def test_each_clients_newest_capture_comes_before_any_older_one():
    names = ["pi@1.9 linux", "codex@0.9 linux", "support", "pi@1.10 linux", "codex@0.8 mac"]
    ranks = rank_names(names)
    assert sorted(names, key=ranks.get) == [names[n] for n in (2, 1, 3, 4, 0)]


def test_the_latest_declaration_has_first_claim_also_after_a_restart():
    world = declaring(
        {name: f"{text} " for name, text in zip("bca", GUESSES, strict=False)}, max_blocks=5 * 20
    )
    for _ in range(2):
        assert list(map(world.offered, GUESSES[:3])) == [0, BLOCKS, BLOCKS]
        world.restart_detector()
        world.run()


@pytest.mark.parametrize("is_used", [True, False])
def test_a_replaced_prefix_stays_for_its_borrowers_for_a_fixed_time(is_used):
    world = declaring({"agent": f"{GUESSES[0]} "})

    def borrower_gets():
        world.engines[0].resident.clear()
        return world.send("borrower", f"{GUESSES[0]}?", policy=Policy.BORROWS)

    assert borrower_gets() == BLOCKS
    world.core.declare(Template("agent", text=f"{GUESSES[1]} "))
    world.run()
    for _ in range(9):
        world.run(RETIRED_SECONDS / 10)
        assert not is_used or borrower_gets() == BLOCKS
    assert (borrower_gets(), world.offered(GUESSES[0])) == (BLOCKS, 0)
    world.run(RETIRED_SECONDS / 10)
    assert borrower_gets() == 0
    assert len(world.engines[0].pinned) == BLOCKS


def test_a_lease_that_comes_back_costs_no_prefill():
    world = promoting(GUESSES[:1], 1000)
    world.now += LEASE
    assert world.offered(GUESSES[0]) == 0
    world.run()
    assert world.offered(GUESSES[0]) == BLOCKS
    assert world.engines[0].hook.counters["seed_tokens"] == BLOCKS * BLOCK


def test_the_seeds_come_back_after_a_cache_reset():
    world = promoting(GUESSES[:1], 1000)
    engine = world.engines[0]
    engine.hook.unpin_all()
    assert not engine.pinned
    engine.resident.clear()
    assert world.offered(GUESSES[0]) == BLOCKS


def test_a_long_list_reaches_an_engine_in_several_frames(monkeypatch):
    monkeypatch.setattr("scheduler.engines._MAX_NEW_BYTES_PER_ORDER", 4 * 50)
    world = declaring({text[0]: f"{text} " for text in GUESSES})
    assert list(map(world.offered, GUESSES)) == [BLOCKS] * 4
