"""`safekv verify` passes a sound deployment, and fails each broken one for its own reason."""

import asyncio
import json

import pytest
from aiohttp import web

from safekv.cli import main
from safekv.verification.probes import PROBES, fresh_prompt
from tests.gateway.prefix_cache import PrefixCache
from tiers.rules.rule_set import RuleSet
from tiers.settings import RuleSettings


@pytest.fixture
def verify(start_gateway, engine, capsys):
    async def run(cache, *flags, url=None, keys=("key-a", "key-b"), as_json=True):
        engine.answer = cache
        routes = ["chat", "completions", "responses", "messages", "models"]
        gateway = await start_gateway(**({} if "--metrics" in flags else {"routes": routes}))
        words = ["verify", url or gateway.url, "--key", keys[0], "--key", keys[1], *flags]
        status = await asyncio.to_thread(main, words + ["--json"] * as_json)
        out, err = capsys.readouterr()
        if status == 2 or not as_json:
            return status, out + err
        return status, {name: route["outcome"] for name, route in json.loads(out)["routes"].items()}

    return run


def everywhere(outcome, **others):
    return {**dict.fromkeys(PROBES, outcome), "embeddings": "not served", **others}


async def test_a_sound_deployment_passes(verify):
    assert await verify(PrefixCache()) == (0, everywhere("passed"))
    status, table = await verify(PrefixCache(), as_json=False)
    assert status == 0
    assert all(word in table for word in ("uncached", "isolated", "0.40", "PASSED"))


async def test_an_engine_that_ignores_the_salt_fails(verify):
    assert await verify(PrefixCache(lambda path: False)) == (1, everywhere("leaks"))
    on_one_route = PrefixCache(lambda path: path != "/v1/messages")
    assert await verify(on_one_route) == (1, everywhere("passed", messages="leaks"))


async def test_an_engine_with_caching_off_fails(verify):
    assert await verify(PrefixCache(caches=False)) == (1, everywhere("never hits"))


async def test_a_deployment_that_honours_the_callers_salt_fails(verify, engine):
    assert await verify(PrefixCache(), "--route", "chat", url=engine.url) == (1, {"chat": "leaks"})


async def test_metrics_stand_in_for_counts_in_replies(verify, engine):
    metrics = ["--metrics", f"{engine.url}/metrics"]
    assert await verify(PrefixCache(counts=False)) == (1, everywhere("no counter"))
    assert await verify(PrefixCache(counts=False), *metrics) == (0, dict.fromkeys(PROBES, "passed"))
    assert await verify(PrefixCache(lambda path: False), *metrics) == (
        1,
        dict.fromkeys(PROBES, "leaks"),
    )
    assert await verify(PrefixCache(noise=5), *metrics) == (1, dict.fromkeys(PROBES, "error"))


@pytest.mark.parametrize(
    ("refused", "status", "outcomes"),
    [("tool_calls", 0, {"tool-turn": "not served"}), ('"prompt"', 1, {"completions": "error"})],
)
async def test_a_refused_tool_turn_is_excused_and_a_refused_prompt_is_not(
    verify, refused, status, outcomes
):
    cache = PrefixCache()

    async def answer(request):
        return web.Response(status=400) if refused in await request.text() else await cache(request)

    assert await verify(answer) == (status, everywhere("passed", **outcomes))


async def test_a_model_that_makes_no_embeddings_is_excused(verify, engine):
    cache = PrefixCache()

    async def answer(request):
        return web.Response(status=400) if "embeddings" in request.path else await cache(request)

    assert await verify(answer, "--metrics", f"{engine.url}/metrics") == (0, everywhere("passed"))


async def test_checking_nothing_is_no_pass(verify):
    async def serves_nothing(request):
        return web.Response(status=404)

    assert await verify(serves_nothing, "--model", "m") == (1, everywhere("not served"))
    assert (await verify(PrefixCache(), "--route", "chat", "--route", "embeddings"))[0] == 1


@pytest.mark.parametrize(("second", "cause"), [("key-a", "two tenants"), ("wrong", "refuses")])
async def test_a_bad_key_is_named_and_not_shown(verify, second, cause):
    status, message = await verify(PrefixCache(), keys=("key-a", second))
    assert (status, cause in message, second in message) == (2, True, False)


def test_a_probes_card_number_is_one_that_rules_find():
    rules = RuleSet.load(RuleSettings())
    assert all(rules.first_match(fresh_prompt(1)).start < 16 for _ in range(100))
