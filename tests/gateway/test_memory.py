"""What callers can make the gateway hold is bounded, by tenant and in all."""

import asyncio
import contextlib

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.utils import floatToGoString

from detector import web as serving
from safekv.gateway import limiter
from safekv.gateway.limiter import Limiter
from safekv.gateway.refusal import Refusal
from safekv.gateway.settings import GatewaySettings

HEAD = "POST /v1/completions HTTP/1.1\r\nHost: a\r\nX-Api-Key: {}\r\nContent-Length: {}\r\n\r\n"
TOKEN = "the token for the metrics"


async def until_held(gateway, num_bytes):
    line = f"safekv_gateway_held_bytes {floatToGoString(num_bytes)}\n"
    async with asyncio.timeout(60):
        while line not in (await gateway.send(TOKEN, b"", "/metrics", "GET")).text:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_bodies_under_way_are_bounded_by_tenant_and_in_all(start_gateway, connect):
    limits = {"limits": {"max_held_bytes": 1000}, "max_total_held_bytes": 2000}
    gateway = await start_gateway("abc", metrics_token=TOKEN, **limits)
    body = {"messages": "x" * 400}
    _, first = await connect(gateway.url, HEAD.format("key-a", 900))
    await until_held(gateway, 900)
    replies = [await gateway.send(f"key-{name}", body) for name in "ab"]
    assert [reply.status for reply in replies] == [429, 200]
    assert "1,000 bytes" in replies[0].text

    await connect(gateway.url, HEAD.format("key-b", 900))
    await until_held(gateway, 1800)
    refused = await gateway.send("key-c", body)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert (await gateway.send("key-c")).status == 200

    first.close()
    await until_held(gateway, 900)
    assert (await gateway.send("key-a", body)).status == 200


async def test_replies_that_nobody_reads_are_bounded(start_gateway, engine, connect, monkeypatch):
    monkeypatch.setattr(limiter, "_REPLY_HEADROOM_BYTES", 0)
    gateway = await start_gateway(metrics_token=TOKEN, limits={"max_held_bytes": "1.5MiB"})
    num_stopped = asyncio.Semaphore(0)

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            while True:
                await response.write(b"x" * 2**16 + b"\n")
        finally:
            num_stopped.release()

    engine.answer = answer
    for _ in range(3):
        await connect(gateway.url, HEAD.format("key-a", 2) + "{}")
    async with asyncio.timeout(60):
        for _ in range(2):
            await num_stopped.acquire()
    await until_held(gateway, 2**20)
    assert num_stopped.locked()


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 70), st.booleans())))
def test_no_order_of_requests_passes_a_bound_or_loses_a_byte(requests):
    bounds = Limiter(GatewaySettings(limits={"max_held_bytes": 100}, max_total_held_bytes=200))
    held = dict.fromkeys("abcd", 0)
    with contextlib.ExitStack() as still_open:
        for tenant, size, stays in requests:
            with contextlib.suppress(Refusal), contextlib.ExitStack() as request:
                request.enter_context(bounds.admit(tenant)).hold(size)
                assert held[tenant] + size <= 100
                assert bounds.num_bytes == sum(held.values()) + size <= 200
                if stays:
                    still_open.push(request.pop_all())
                    held[tenant] += size
    assert (bounds.num_bytes, bounds.num_open) == (0, 0)


async def test_a_body_within_its_own_limit_can_always_be_sent(start_gateway):
    gateway = await start_gateway(limits={"max_held_bytes": 10}, max_total_held_bytes=10)
    assert (await gateway.send("key-a", {"messages": "x" * 2**19})).status == 200


@pytest.mark.parametrize(
    "sent", ["", "POST /v1/comp", "GET /health HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\nHo"]
)
async def test_unfinished_headers_time_out(start_gateway, connect, monkeypatch, sent):
    monkeypatch.setattr(serving, "_IDLE_SECONDS", 0.1)
    gateway = await start_gateway(idle_seconds=0.1)
    async with serving.serving(web.Application(), serving.listen("127.0.0.1", 0, "test")) as other:
        for url in (gateway.url, other):
            reader, _ = await connect(url, sent)
            await asyncio.wait_for(reader.read(), 30)
            assert reader.at_eof()


async def test_a_slow_reply_is_not_an_idle_connection(start_gateway, engine):
    async def answer(request):
        await asyncio.sleep(1)
        return web.Response(text="late")

    engine.answer = answer
    assert (await (await start_gateway(idle_seconds=0.5)).send("key-a")).text == "late"
