import asyncio
import gzip

import pytest
from aiohttp import web

from safekv.gateway.limiter import Limiter
from safekv.gateway.refusal import Refusal
from safekv.gateway.settings import GatewaySettings


async def test_one_tenants_rate_does_not_touch_anothers(start_gateway):
    tenants = ["a", {"name": "b", "limits": {"max_depth": 9}}]
    gateway = await start_gateway(tenants, limits={"requests_per_minute": 1})
    replies = [await gateway.send(f"key-{name}") for name in "aabb"]
    assert [reply.status for reply in replies] == [200, 429, 200, 429]
    assert 0 < int(replies[1].headers["Retry-After"]) <= 60


async def test_a_tenant_may_have_limits_of_its_own(start_gateway):
    gateway = await start_gateway(["a", {"name": "b", "limits": {"max_body_bytes": 5}}])
    assert [(await gateway.send(f"key-{name}")).status for name in "ab"] == [200, 413]


async def test_a_request_frees_its_place_however_it_ends(start_gateway, engine, endless_work):
    gateway = await start_gateway(limits={"max_open_requests": 1})

    async def answer(request):
        if endless_work.has_begun.is_set():
            return web.Response(text="done")
        return await endless_work()

    engine.answer = answer
    assert (await gateway.send("key-a", "not JSON")).status == 400
    call = asyncio.create_task(gateway.send("key-a"))
    await endless_work.has_begun.wait()
    assert [(await gateway.send(f"key-{name}")).status for name in "ab"] == [429, 200]
    call.cancel()
    await endless_work.was_stopped.wait()
    assert (await gateway.send("key-a")).status == 200


def test_a_spent_allowance_comes_back_at_the_rate():
    now = 0.0
    limiter = Limiter(GatewaySettings(limits={"requests_per_minute": 6}), lambda: now)

    def admit_all():
        for count in range(100):
            try:
                with limiter.admit("a"):
                    pass
            except Refusal as refusal:
                return count, refusal.headers["Retry-After"]
        pytest.fail("never refused")

    assert admit_all() == (6, "10")
    now = 25.0
    assert admit_all() == (2, "5")
    now = 65.0
    assert admit_all() == (4, "5")
    now = 1000.0
    assert admit_all() == (6, "10")


async def test_the_operator_chooses_routes_and_further_fields(start_gateway, engine):
    gateway = await start_gateway(routes=["chat"], extra_fields=["tone", "cache_salt"])
    assert (await gateway.send("key-a", path="/v1/embeddings")).status == 404
    salt = await gateway.salt_of("key-a", {"tone": "a+", "cache_salt": "mine", "other": 1})
    assert engine.received[-1].body == {"cache_salt": salt, "tone": "a+"}
    assert salt.startswith("skv1-")


async def test_a_tenants_costly_bodies_wait_for_each_other_and_anothers_do_not(
    start_gateway, engine
):
    gateway = await start_gateway()
    packed, headers = gzip.compress(b" " * 2**23 + b"{}"), [("Content-Encoding", "gzip")]
    calls = [asyncio.create_task(gateway.send("key-a", packed, headers=headers)) for _ in range(6)]
    await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert (await gateway.send("key-b")).status == 200
    assert len(engine.received) <= 4
    assert {reply.status for reply in await asyncio.gather(*calls)} == {200}
