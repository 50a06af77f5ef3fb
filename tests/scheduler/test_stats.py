import random

import pytest

from scheduler.jobs import Result
from serving_hooks.scope import Policy, checking_salt, validator_salt
from serving_hooks.wire import Mode
from tests.scheduler.world import BLOCK, World

TEXT = "a system prompt, sent by many voters. Be brief, do."


def test_a_rules_stop_counts_for_tier_1_although_tier_2_read_what_came_before():
    world = World()
    for tenant, ending in zip("abcde", ("7", "8", "", "", ""), strict=True):
        world.share(f"{TEXT} {tenant} asks {ending}", tenant)
    assert [world.stats.tiers[1][key] for key in ("prompts", "stops")] == [5, 2]
    assert +world.stats.results == {"stopped": 2, "shared": 3}


@pytest.mark.parametrize("head", ["", "some"])
def test_a_repeat_of_a_stopped_prompt_counts_as_stopped(head):
    world = World(min_tenants=3)
    world.share(f"{head}, NAME! {TEXT}", "abcd")
    world.share(f"{head}, NAME! {TEXT}", "a")
    assert +world.stats.results == {"stopped": 5}


def test_a_demoted_prompt_is_not_said_to_lack_voters():
    world = World()
    for tenant in "ab":
        world.share(TEXT, tenant)
    world.core.demote_all()
    world.share(TEXT, "c")
    world.share("only one voter has sent this", "d")
    assert +world.stats.results == {"cleared": 1, "demoted": 1, "too_few_voters": 2}


def test_tier_3s_questions_and_the_gateways_checks_are_no_tenants_tokens():
    world = World()
    for salt in (validator_salt(bytes(32), "a"), checking_salt()):
        world.engines[0].serve(salt, TEXT.encode())
    world.share(TEXT, "a")
    assert (world.stats.served["requests"], world.stats.served["prompt_tokens"]) == (1, len(TEXT))


def test_the_predicted_saving_is_of_the_tokens_served_in_shadow_mode():
    world = World()
    world.share(TEXT, "abc")
    world.core.switch_mode(Mode.SHADOW)
    world.run()
    assert world.send("x", TEXT, policy=Policy.BORROWS) == 0
    world.run()
    served = world.stats.served
    assert served["shadow_tokens"] == len(TEXT) // BLOCK * BLOCK
    assert served["shadow_prompt_tokens"] == len(TEXT)


@pytest.mark.parametrize("seed", range(10))
def test_every_prompt_counts_once(seed):
    draw, world, texts = random.Random(seed), World(), {}
    pieces = ["be brief. ", "be kind. ", "7 days. ", "ANN! ", "why? ", "sell boots. ", ""]
    for _ in range(60):
        tenant = draw.choice("abcde")
        texts[tenant] = draw.choice([TEXT, texts.get(tenant, TEXT)]) + draw.choice(pieces)
        world.send(tenant, texts[tenant])
        draw.choice([world.exchange, lambda: world.run(3)])()
    world.run()
    stats = world.stats
    assert stats.results.total() == stats.outcomes.total() == stats.tiers[1]["prompts"] == 60
    assert min(stats.results.values()) >= 0 == stats.results["waiting"]
    assert sum(period.results.total() for period in stats.periods) == 60
    assert all(work["stops"] <= work["prompts"] <= 60 for work in stats.tiers.values())


def test_a_demotion_leaves_the_earlier_prompts_as_they_were_counted():
    world = World()
    for tenant in "abcdef":
        world.share(TEXT, tenant)
    before = +world.stats.results
    world.core.demote_all()
    world.run()
    assert +world.stats.results == before


def test_a_prompt_that_new_rules_read_again_counts_its_characters_once():
    world = World()
    world.send("a", TEXT)
    world.exchange()
    [job] = world.core.prompts.take_jobs(1, 1000)
    world.core.prompts.finish(job, Result(len(TEXT) // BLOCK, len(TEXT), None))
    world.switch_rules("z")
    world.run()
    assert [world.stats.tiers[1][key] for key in ("verdicts", "chars")] == [2, len(TEXT)]
