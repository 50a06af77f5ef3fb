"""An explanation must say what the hook would then do."""

import random

import pytest

from safekv.bench.harness.detector import salt
from scheduler.views.explanation import explain
from scheduler.views.pins import why_not_lending
from serving_hooks.blocks import pack_tokens
from serving_hooks.declared import Declarations
from serving_hooks.scope import Policy, Scope
from serving_hooks.templates import Template
from serving_hooks.wire import Mode
from tests.scheduler.world import BLOCK, LEASE, ByteTokenizer, World, declaring

TEXT = "a system prompt, sent by many voters. Be brief, do."


def ask_all(world, text, tenant="new", policy=Policy.BORROWS):
    scope = Scope.from_salt(salt(tenant, policy))
    return explain(world.core, world.model.name, scope, pack_tokens(text.encode()))


def ask(*arguments):
    [answer] = ask_all(*arguments)
    return answer


def test_it_follows_a_prefix_from_unsent_to_shared_and_casts_no_vote():
    world = World(min_tenants=3)
    for tenant in "abcd":
        assert ask(world, TEXT, tenant, Policy.DETECTED).cause == "unsent"
    assert not list(world.core.prompts.held)
    world.share(TEXT, "ab")
    assert (ask(world, TEXT).cause, ask(world, TEXT).tenants) == ("waiting", 2)
    world.send("c", TEXT)
    world.exchange()
    assert ask(world, TEXT).cause == "reading"
    world.run()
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
    world.core.switch_mode(Mode.SHADOW)
    assert (ask(world, TEXT).shared_tokens, ask(world, TEXT).shadow_tokens) == (0, lent)
    world.core.switch_mode(Mode.OFF)
    assert (ask(world, TEXT).cause, ask(world, TEXT).shared_tokens) == ("mode", 0)
    world.core.switch_mode(Mode.LIVE)
    world.now += LEASE
    assert (ask(world, TEXT).cause, ask(world, TEXT).shared_tokens) == ("engine", 0)
    world.run()
    demotion = world.core.demote_all()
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
    world.engines.append(
        world.new_engine(40 + 10 * seed, declared=Declarations(tokenizer=ByteTokenizer()))
    )
    world.core.declare(Template("one", text=texts[0]))
    world.run()
    for text in texts:
        world.share(text, draw.sample("abcde", draw.randint(1, 4)))
    for row in draw.sample(world.scheduler.prefixes.rows(), seed % 3 == 0):
        world.demote_row(row.prefix)
    world.run()
    for number, text in enumerate(texts):
        for policy in (Policy.ISOLATED, Policy.DECLARED, Policy.BORROWS):
            foretold = ask(world, text, f"new {number}", policy).shared_tokens
            assert world.send(f"new {number}", text, policy=policy) * BLOCK == foretold


def test_it_knows_an_engines_own_mode_its_reserve_and_its_adapters():
    world = declaring({"agent": TEXT}, max_blocks=25)
    world.engines.append(world.new_engine(mode=Mode.OFF, declared=[TEXT.encode()]))
    world.run()
    assert [(one.cause, one.shared_tokens) for one in ask_all(world, TEXT)] == [
        ("reserve", 5 * BLOCK),
        ("mode", 0),
    ]
    tokens = pack_tokens(TEXT.encode())
    answers = explain(world.core, world.model.name, Scope(Policy.BORROWS, ""), tokens, "lora")
    assert [one.shared_tokens for one in answers] == [0, 0]


@pytest.mark.parametrize(
    ("sent", "cause"), [(("foreign", b"text"), "salt"), ((salt("a"), b"text", "lora"), "LoRA")]
)
def test_an_engine_that_can_lend_none_of_its_traffic_says_why(sent, cause):
    world = World()
    world.engines[0].serve(*sent)
    world.run()
    assert cause in why_not_lending(world.core, *world.core.engines)
    world.share(TEXT)
    assert why_not_lending(world.core, *world.core.engines) is None
