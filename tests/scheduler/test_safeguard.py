import pytest

from serving_hooks.scope import Policy
from tests.scheduler.world import BLOCK, World, account, declaring

TEXT = "a text that the tiers cleared, rightly or not."
BLOCKS = len(TEXT) // BLOCK
WINDOW = 10


def windows_pass(world, count, *tenants):
    for _ in range(count):
        for tenant in tenants:
            world.send(tenant, TEXT)
        if "prober" in tenants:
            world.send("prober", TEXT.replace("text", "word"))
        world.run()
        world.run(WINDOW)


def test_strangers_who_each_ask_once_for_one_tenants_text_demote_it():
    world = World()
    windows_pass(world, 6, "victim")
    world.share(TEXT, "p")
    assert [world.send(prober, TEXT) for prober in "qrs"] == [BLOCKS] * 3
    windows_pass(world, 1)
    assert (+world.stats.demotions).keys() == {"dispersion"}
    assert (world.send("t", TEXT), world.send("victim", TEXT)) == (0, BLOCKS)
    assert world.scheduler.monitor.threshold.low < world.settings.tier2.low


def test_a_launch_is_not_dispersion():
    world = World()
    world.share(TEXT, "ab")
    for window in range(6):
        windows_pass(world, 1, *(f"{window}-{number}" for number in range(5)))
    assert world.send("late", TEXT) == BLOCKS
    assert not +world.stats.demotions


def test_hammering_a_narrow_prefix_demotes_it():
    world = World()
    world.share(TEXT, "ab")
    windows_pass(world, 2, *["prober"] * 30)
    assert not +world.stats.demotions
    windows_pass(world, 1, *["prober"] * 30)
    assert (+world.stats.demotions).keys() == {"hammering"}
    assert (world.send("c", TEXT), world.send("a", TEXT)) == (0, BLOCKS)


def test_hammering_a_broad_prefix_costs_only_that_tenant_its_borrowing():
    world = World()
    world.share(TEXT, "abcde")
    windows_pass(world, 3, *["prober"] * 30)
    assert {"kind": "suspend", "account": account("prober")} in world.records
    assert (world.send("prober", TEXT), world.send("f", TEXT)) == (0, BLOCKS)

    other = "another prefix, which many have sent."
    windows_pass(world, int(world.settings.safeguard.cooldown_seconds / WINDOW))
    world.share(other, "abc")
    assert world.send("prober", other) == len(other) // BLOCK


@pytest.mark.parametrize("question", ["", " and {n}", " and then a longer question, number {n}"])
def test_a_busy_honest_tenant_is_left_alone(question):
    world = World()
    world.share(TEXT, "ab")
    for second in range(60):
        for number in range(10):
            assert world.send("busy", TEXT + question.format(n=f"{second}{number}")) >= BLOCKS
        world.run(1)
    assert not world.stats.events["alarms"]


@pytest.mark.parametrize(("policy", "is_moved"), [(Policy.BORROWS, False), (Policy.DETECTED, True)])
def test_default_tenants_move_no_alarm_and_no_threshold(policy, is_moved):
    world = World()
    world.share(TEXT, "ab")
    for _ in range(3):
        for text in [TEXT] * 30 + [TEXT.replace("text", "word")]:
            world.send("prober", text, policy=policy)
        world.engines[0].hook.step(load=1)
        world.run()
        world.run(WINDOW)
    assert (world.offered(TEXT) == 0) is is_moved
    assert (world.scheduler.monitor.threshold.low < world.settings.tier2.low) is is_moved


def test_the_safeguard_can_be_turned_off():
    world = World(safeguard={"enabled": False})
    world.share(TEXT, "ab")
    windows_pass(world, 5, *["prober"] * 30)
    assert world.send("prober", TEXT) == BLOCKS


@pytest.mark.parametrize(("num_honest", "is_past"), [(2, True), (3, False)])
def test_past_the_tipping_point_all_sharing_can_be_made_to_stop(num_honest, is_past):
    world, other = World(isolate_past_tipping_point=True), "another prefix, which no tenant probes."
    honest = "abc"[:num_honest]
    world.share(TEXT, honest)
    world.share(other, honest)
    windows_pass(world, 3, *["prober"] * 30)
    assert world.scheduler.monitor.is_past_tipping_point is is_past
    assert world.send("d", other) == (0 if is_past else len(other) // BLOCK)
    for _ in range(2):
        world.run(world.settings.safeguard.cooldown_seconds)
        world.share(other, honest)
    assert world.send("e", other) == len(other) // BLOCK


def test_hammering_ends_no_declaration():
    world = declaring({"alike": f"{TEXT[:20]} and so on", "longer": f"{TEXT} and so on"})
    world.share(f"{TEXT} and", "ab")
    for _ in range(4):
        for text in [f"{TEXT} and"] * 30 + [f"{TEXT.swapcase()} and"]:
            world.share(text, "p")
        world.run(WINDOW)
    assert world.stats.demotions["hammering"] == 1
    assert sorted(world.rows("state", "name")[:2]) == [("shared", "alike"), ("shared", "longer")]
    assert world.offered(f"{TEXT} and") == len(f"{TEXT} and") // BLOCK
