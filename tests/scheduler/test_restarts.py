"""A failure costs a borrower nothing, and what was promoted comes back."""

import hmac

import pytest

from scheduler.views.pins import why_not_lending
from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import Policy
from serving_hooks.wire import Mode
from tests.scheduler.world import BLOCK, GUARD, LEASE, World, account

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
    world.run(world.settings.vote_seconds)


def detector_restarts_with_no_text(world):
    world.now += 1000
    world.restart_detector()
    world.run()


FAILURES = [lease_lapses, votes_expire, detector_restarts_with_no_text]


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
        world.demote_text(HEAD[:8])
    elif word == "rule":
        world.switch_rules("a")
    else:
        world.core.switch_mode(Mode.OFF)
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


def test_votes_from_before_and_after_a_restart_add_up():
    world = World(min_tenants=3)
    for tenant in "abc":
        assert world.offered(HEAD) == 0
        restart_all(world)
        world.share(HEAD, tenant)
    assert world.offered(HEAD) == BLOCKS


def test_the_promotions_of_state_version_1_become_votes():
    world = World(min_tenants=3)
    key = f"{world.store.secret('promotions')}  3 {GUARD, 0}".encode()
    marks = (
        hmac.digest(key, one, "sha256")[:16]
        for one in world.model.digests(pack_tokens(HEAD.encode()))
    )
    world.store.save(
        "promotions", {mark.hex(): " ".join(map(account, "abc")).encode() for mark in marks}
    )
    restart_all(world)
    world.share(HEAD + " and more.", "a")
    assert world.offered(HEAD + " and more.") == BLOCKS


def test_restored_votes_end_unless_new_ones_replace_them(world):
    restart_all(world)
    for _ in range(3):
        world.share(HEAD, "a")
        assert world.offered(HEAD) == BLOCKS
        world.run(world.settings.vote_seconds / 3)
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
    ("setting", "switch", "edits", "results"),
    [
        ("shadow", "live", "shadow", "live"),
        ("shadow", "live", "off shadow live", "off shadow live"),
        ("shadow", "live", "live shadow", "live shadow"),
        ("off", "live", "shadow off", "shadow off"),
        ("shadow", "off", "live shadow", "off off"),
    ],
)
def test_a_switch_lasts_and_an_edit_to_a_stricter_mode_always_wins(setting, switch, edits, results):
    world = World(mode=setting)
    world.core.switch_mode(Mode(switch))
    for edited, result in zip(edits.split(), results.split(), strict=True):
        world.settings = world.settings.model_copy(update={"mode": Mode(edited)})
        world.restart_detector()
        assert world.core.mode == result


def test_an_engine_obeys_another_state_folder_only_when_the_operator_says_so(world):
    world.demote_text(HEAD)
    world.run()
    world.store = world.open_store()
    world.restart_detector()
    world.run()
    world.share(HEAD, "def")
    assert world.offered(HEAD) == 0
    assert "--adopt" in why_not_lending(world.core, *world.core.engines)
    world.core.adopt_engines()
    world.restart_detector()
    world.run()
    assert world.offered(HEAD) == BLOCKS


def test_a_detector_with_another_state_folder_can_switch_an_engine_off_and_not_on(world):
    world.store = world.open_store()
    world.restart_detector()
    for mode in (Mode.OFF, Mode.LIVE):
        world.core.switch_mode(mode)
        world.run()
        assert world.engines[0].hook.mode is Mode.OFF
