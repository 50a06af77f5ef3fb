import pytest

from serving_hooks.scope import Policy
from tests.scheduler.world import BLOCK, World

TEXT = "a system prompt that voters send to one replica."
BLOCKS = len(TEXT) // BLOCK


def seeded_tokens(world):
    return [engine.hook.counters["seed_tokens"] for engine in world.engines]


@pytest.mark.parametrize(("budget", "finds"), [(0, 0), (1000, BLOCKS)])
def test_a_default_tenant_borrows_on_a_replica_that_no_voter_uses(budget, finds):
    world = World(2, min_tenants=3, seeds={"tokens_per_minute": budget})
    world.share(TEXT, "abc")
    assert world.send("default", TEXT + ".", 1, Policy.BORROWS) == finds
    assert seeded_tokens(world) == [0, finds and len(TEXT) + 1]
    world.run()
    assert world.stats.served["requests"] == 4, "a seed is no tenant's traffic"


def test_an_engine_that_needs_state_at_the_boundary_is_seeded_despite_voters_copies():
    world = World(0, seeds={})
    world.engines.append(world.new_engine(needs_seeds=True))
    world.share(TEXT)
    assert seeded_tokens(world) == [len(TEXT) + 1]


@pytest.mark.parametrize("num_default", [0, 3])
def test_a_seed_is_run_again_while_there_are_votes_whatever_default_tenants_do(num_default):
    world = World(2, hold_seconds=100, seeds={"interval_seconds": 60})
    world.share(TEXT)
    offers = []
    for _ in range(7):
        world.engines[1].resident.clear()
        for number in range(num_default):
            world.send(f"default {number}", TEXT, 1, Policy.BORROWS)
        world.run(30)
        offers.append(world.offered(TEXT, 1))
    assert offers == [0, BLOCKS, 0, 0, 0, 0, 0]
    assert seeded_tokens(world)[1] == 2 * (len(TEXT) + 1)


def test_a_new_engine_is_seeded_at_once():
    world = World(seeds={})
    world.share(TEXT)
    world.engines.append(world.new_engine())
    world.run()
    assert world.offered(TEXT, 1) == BLOCKS


def test_seeds_stay_within_their_budget():
    world = World(2, seeds={"tokens_per_minute": 200})
    for second in range(180):
        world.share(f"{second:x>9}".translate(str.maketrans("0123456789", "ijlmnopqrs")) + TEXT)
        world.run(1)
    assert 3 * 200 <= seeded_tokens(world)[1] <= 4 * 200 + 2 * len(TEXT)


def test_a_seed_is_not_lent_after_a_demotion():
    world = World(2, seeds={})
    world.share(TEXT)
    assert world.offered(TEXT, 1) == BLOCKS
    world.demote_all()
    world.run()
    assert world.offered(TEXT, 1) == 0
