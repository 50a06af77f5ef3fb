"""An explanation must say what the hook would then do."""

import random

import pytest

from safekv.evaluation.rig import salt
from scheduler.explanation import explain
from serving_hooks.blocks import pack_tokens
from serving_hooks.declared import Declarations
from serving_hooks.scope import Policy, Scope
from serving_hooks.templates import Template
from serving_hooks.wire import Mode
from tests.scheduler.test_declarations import ByteTokenizer
from tests.scheduler.world import BLOCK, LEASE, World

TEXT = "a system prompt, sent by many voters. Be brief, do."


def ask_all(world, text, tenant="new", policy=Policy.BORROWS):
    scope = Scope.from_salt(salt(tenant, policy))
    return explain(world.scheduler, world.model.name, scope, pack_tokens(text.encode()))


def ask(*arguments):
    [answer] = ask_all(*arguments)
    return answer


def test_it_follows_a_prefix_from_unsent_to_shared_and_casts_no_vote():
    world = World(min_tenants=3)
    for tenant in "abcd":
        assert ask(world, TEXT, tenant, Policy.DETECTED).cause == "unsent"
    assert not list(world.scheduler.held)
    world.share(TEXT, "ab")
    assert (ask(world, TEXT).cause, ask(world, TEXT).tenants) == ("waiting", 2)
    world.send("c", TEXT)
    world.exchange()
    assert ask(world, TEXT).cause == "reading"
    world.run()
    assert ask(world, TEXT, "a", Policy.DETECTED).cause == "own_vote"
    answer, [row] = ask(world, TEXT), world.scheduler.prefixes.rows()
    assert (answer.cause, answer.prefix) == ("whole", row.prefix)
    assert answer.shared_tokens == world.send("new", TEXT, policy=Policy.BORROWS) * BLOCK > 0


@pytest.mark.parametrize(("secret", "reason"), [("7", "rule"), ("NAME!", "word")])
def test_it_names_a_stop(secret, reason):
    world, text = World(), f"{TEXT} {secret} {TEXT}"
    world.share(text, "abc")
    answer = ask(world, text)
    assert (answer.cause, answer.stopped_by) == ("stopped", reason)
    assert answer.shared_tokens == world.offered(text) * BLOCK > 0


def test_it_names_a_policy_a_mode_a_demotion_and_a_silent_engine():
    world = World()
    world.share(TEXT)
    lent = ask(world, TEXT).shared_tokens
    for policy in (Policy.ISOLATED, Policy.DECLARED):
        answer = ask(world, TEXT, "new", policy)
        assert (answer.cause, answer.shared_tokens) == ("policy", 0)
    world.scheduler.switch_mode(Mode.SHADOW)
    assert (ask(world, TEXT).shared_tokens, ask(world, TEXT).shadow_tokens) == (0, lent)
    world.scheduler.switch_mode(Mode.OFF)
    assert (ask(world, TEXT).cause, ask(world, TEXT).shared_tokens) == ("mode", 0)
    world.scheduler.switch_mode(Mode.LIVE)
    world.now += LEASE
    assert (ask(world, TEXT).cause, ask(world, TEXT).shared_tokens) == ("engine", 0)
    world.run()
    demotion = world.demote_all()
    assert (ask(world, TEXT).cause, ask(world, TEXT).demotion) == ("demoted", demotion.id)


def test_engines_that_would_answer_alike_are_grouped():
    world = World(2)
    world.engines.append(world.new_engine(isolated_because="it has no prefix cache"))
    world.share(TEXT)
    lending, isolated = ask_all(world, TEXT)
    assert (len(lending.engines), lending.cause) == (2, "whole")
    assert (isolated.cause, isolated.shared_tokens) == ("engine", 0)
    assert "it has no prefix cache" in isolated.message


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_the_reply(seed):
    draw = random.Random(seed)
    pieces = ["be brief. ", "be kind, always. ", "7 days. ", "ANN! ", "sell boots. "]
    texts = ["".join(draw.choices(pieces, [4, 4, 1, 1, 4], k=draw.randint(1, 5))) for _ in range(8)]
    world = World(0, lookahead=seed % 2)
    world.engines.append(world.new_engine(declared=Declarations(tokenizer=ByteTokenizer())))
    world.scheduler.declarations.add(Template("one", text=texts[0]))
    world.run()
    world.send("first", texts[0], policy=Policy.BORROWS)
    for text in texts:
        world.share(text, draw.sample("abcde", draw.randint(1, 4)))
    for row in draw.sample(world.scheduler.prefixes.rows(), seed % 3 == 0):
        world.scheduler.demote("prefix", [world.scheduler.prefixes.target(row.prefix)])
    world.run()
    for number, text in enumerate(texts):
        for policy in (Policy.ISOLATED, Policy.DECLARED, Policy.BORROWS):
            foretold = ask(world, text, f"new {number}", policy).shared_tokens
            assert world.send(f"new {number}", text, policy=policy) * BLOCK == foretold
