"""A failure costs a borrower nothing, and what was promoted comes back."""

import pytest

from scheduler.demotions import Target
from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import Policy
from serving_hooks.wire import Mode
from tests.scheduler.world import BLOCK, GUARD, LEASE, World

HEAD = "a system prompt with a keyword, which all tenants use. ."
BLOCKS = len(HEAD) // BLOCK
CONVERSATION = HEAD + "and then a long conversation of its own." * 5


@pytest.fixture
def world():
    world = World(min_tenants=3)
    world.share(HEAD, "abc")
    assert borrower_gets(world) == BLOCKS
    return world


def borrower_gets(world):
    return world.send("borrower", CONVERSATION + ".", policy=Policy.BORROWS)


def lease_lapses(world):
    world.now += LEASE + 1


def votes_expire(world):
    world.run(world.settings.hold_seconds)


def detector_restarts_with_nothing(world):
    world.now += 1000
    store, world.store = world.store, world.open_store()
    world.store.save("last demotion", store.load("last demotion"))
    world.restart_detector()
    world.run()


FAILURES = [lease_lapses, votes_expire, detector_restarts_with_nothing]


@pytest.mark.parametrize("fail", FAILURES)
def test_a_borrower_keeps_what_it_borrowed_and_a_stranger_gets_nothing(world, fail):
    fail(world)
    assert world.offered(HEAD) == 0
    assert borrower_gets(world) == len(CONVERSATION) // BLOCK


@pytest.mark.parametrize("fail", FAILURES)
@pytest.mark.parametrize("word", ["demotion", "rule", "off"])
def test_the_operators_word_ends_that_too(world, fail, word):
    fail(world)
    if word == "demotion":
        world.scheduler.demote("content", [Target(pack_tokens(HEAD[:8].encode()))])
    elif word == "rule":
        world.switch_rules("a")
    else:
        world.scheduler.switch_mode(Mode.OFF)
    world.run()
    assert borrower_gets(world) == 0


def test_a_promotion_comes_back_with_no_new_traffic(world):
    world.restart_detector()
    world.run()
    assert world.offered(HEAD) == BLOCKS


def restart_all(world):
    world.engines[0] = world.new_engine()
    world.restart_detector()
    world.run()


def test_with_the_engine_restarted_too_one_voter_brings_it_back(world):
    restart_all(world)
    world.share(HEAD, "a")
    assert world.offered(HEAD) == BLOCKS
    world.engines[0].resident.clear()
    world.share(HEAD, "a")
    assert world.send("b", HEAD) == 0, "its own vote is still one of the three"


def test_restored_votes_end_unless_new_ones_replace_them(world):
    restart_all(world)
    for _ in range(3):
        world.share(HEAD, "a")
        assert world.offered(HEAD) == BLOCKS
        world.run(world.settings.hold_seconds / 3)
    assert world.offered(HEAD) == 0


@pytest.mark.parametrize("change", ["rules", "min_tenants"])
def test_nothing_comes_back_under_other_rules_or_another_quorum(world, change):
    if change == "rules":
        world.rules = "z"
    else:
        world.settings = world.settings.model_copy(update={"min_tenants": 4})
    restart_all(world)
    world.share(HEAD, "a")
    assert world.offered(HEAD) == 0


def test_what_a_reload_has_checked_comes_back_and_what_it_stopped_does_not(world):
    world.switch_rules("k")
    world.run()
    restart_all(world)
    world.share(HEAD.replace("use", "like"), "d")
    assert world.offered(HEAD) == (HEAD.index("k") - GUARD) // BLOCK


def test_what_an_engine_served_before_a_restart_is_not_new_traffic(world):
    world.run(1)
    world.restart_detector()
    world.run()
    borrower_gets(world)
    world.run()
    assert world.stats.served["requests"] == 1


@pytest.mark.parametrize(
    ("setting", "switch", "edited", "result"),
    [
        ("shadow", "live", "shadow", "live"),
        ("shadow", "live", "off", "off"),
        ("shadow", "off", "live", "off"),
    ],
)
def test_a_switch_lasts_and_an_edit_of_the_settings_only_tightens(setting, switch, edited, result):
    world = World(mode=setting)
    world.scheduler.switch_mode(Mode(switch))
    world.settings = world.settings.model_copy(update={"mode": Mode(edited)})
    world.restart_detector()
    assert world.scheduler.mode == result
