"""The gateway closes a route only where counts prove a hit across salts."""

import asyncio
import logging

import pytest
from aiohttp import web

from safekv.gateway import upstream_check
from tests.gateway.prefix_cache import PrefixCache

TOKEN = "the token for the metrics"
PATHS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "messages": "/v1/messages",
}
BODY = {"messages": [{"content": "Hello"}], "prompt": "Hello"}


@pytest.fixture
def start(start_gateway, engine, monkeypatch, caplog):
    monkeypatch.setattr(upstream_check, "FIRST_RETRY_SECONDS", 0.01)
    caplog.set_level(logging.WARNING)

    async def start(answer):
        engine.answer = answer
        return await start_gateway(check_upstream=True, metrics_token=TOKEN, routes=list(PATHS))

    return start


async def closed_routes(gateway):
    """Once every route has been checked."""
    async with asyncio.timeout(60):
        while (await gateway.send(TOKEN, b"", "/metrics", "GET")).text.count("check{") < len(PATHS):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    replies = {name: await gateway.send("key-a", BODY, path) for name, path in PATHS.items()}
    return {
        name for name, reply in replies.items() if reply.status == 503 and "is closed" in reply.text
    }


@pytest.mark.parametrize("block", [1, 128, 2000])
@pytest.mark.parametrize("leaky", [set(), {"messages"}, set(PATHS)])
async def test_only_the_routes_that_ignore_the_salt_are_closed(start, caplog, leaky, block):
    cache = PrefixCache(lambda path: path not in [PATHS[name] for name in leaky], block=block)
    assert await closed_routes(await start(cache)) == leaky
    assert sorted(record.route for record in caplog.records) == sorted(leaky)


@pytest.mark.parametrize(("flaw", "outcome"), [("counts", "no counter"), ("caches", "never hits")])
async def test_without_proof_it_serves_and_says_so_once(start, caplog, flaw, outcome):
    assert not await closed_routes(await start(PrefixCache(lambda path: False, **{flaw: False})))
    (warning,) = caplog.records
    assert warning.routes == dict.fromkeys(PATHS, outcome)


async def test_it_serves_meanwhile_and_waits_for_an_engine_that_is_starting(
    start, engine, monkeypatch, caplog
):
    monkeypatch.setattr(upstream_check, "PATIENCE_SECONDS", 0.01)

    async def starting(request):
        return web.Response(status=503, text="starting")

    gateway = await start(starting)
    while len(engine.received) < 6 * len(PATHS):
        assert (await gateway.send(None, b"", "/health", "GET")).status == 200
    assert (await gateway.send("key-a")).text == "starting"
    assert caplog.text.count("Still trying") == 1
    engine.answer = PrefixCache(lambda path: False)
    assert await closed_routes(gateway) == set(PATHS)


async def test_an_engine_that_counts_all_tokens_as_cached_stays_open(start):
    """As the decoder of a prefill/decode split does."""

    async def answer(request):
        usage = {"prompt_tokens": 500, "prompt_tokens_details": {"cached_tokens": 499}}
        return web.json_response({"data": [{"id": "m"}], "usage": usage})

    assert not await closed_routes(await start(answer))
