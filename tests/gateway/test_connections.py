"""The bounds of `detector.web.serving`, which the gateway and the admin API share."""

import asyncio
import contextlib
import gzip
import io

import pytest
from aiohttp import web

from detector import connections

GET = "GET / HTTP/1.1\r\nHost: a\r\n"
CHUNKED = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
async def url(serve, endless_work):
    async def count(request):
        return web.Response(text=str(len(await request.read())))

    async def work(request):
        return await endless_work()

    app = web.Application(client_max_size=2**24)
    app.add_routes([web.route("*", "/", count), web.get("/work", work)])
    return await serve(app)


def headers(num_kib):
    return f"X-Padding: {'x' * 1011}\r\n" * num_kib


async def until_closed(reader):
    with contextlib.suppress(ConnectionError):
        await asyncio.wait_for(reader.read(), 10)


async def test_headers_are_bounded_for_each_request_and_bodies_are_not(url, http, connect):
    padding = {f"X-{number}": "x" * 1000 for number in range(30)}
    for _ in range(3):
        async with http.post(url, data=io.BytesIO(bytes(2**21)), headers=padding) as reply:
            assert await reply.text() == str(2**21)
    reader, _ = await connect(url, GET + headers(33) + "\r\n")
    assert b" 431 " in await reader.readline()


@pytest.mark.parametrize(
    "start", [CHUNKED + "1\r\na\r\n0\r\n", "GET /work HTTP/1.1\r\nHost: a\r\n\r\n" + GET]
)
async def test_trailers_and_pipelined_headers_are_bounded_too(url, connect, start):
    reader, _ = await connect(url, start + headers(120))
    await until_closed(reader)
    assert reader.at_eof() or reader.exception()


async def test_pipelined_requests_are_all_answered(url, connect):
    reader, _ = await connect(url, (GET + "\r\n") * 3000 + GET + "Connection: close\r\n\r\n")
    assert (await reader.read()).count(b" 200 OK") == 3001


@pytest.mark.parametrize(("bound", "value"), [("MAX_CONNECTIONS", 4), ("MAX_WAITING_BYTES", 10**5)])
async def test_the_longest_waiting_connection_makes_room_and_one_in_use_stays(
    url, http, connect, endless_work, monkeypatch, bound, value
):
    monkeypatch.setattr(connections, bound, value)
    await connect(url, "GET /work HTTP/1.1\r\nHost: a\r\n\r\n")
    await endless_work.has_begun.wait()
    readers = [(await connect(url, GET))[0] for _ in range(4)]
    await until_closed(readers[0])
    async with http.get(url) as reply:
        assert reply.status == 200
    assert not readers[-1].at_eof()
    assert not endless_work.was_stopped.is_set()


async def test_nothing_is_decompressed_for_a_handler(url, http):
    packed = gzip.compress(bytes(2**20))
    async with http.post(url, data=packed, headers={"Content-Encoding": "gzip"}) as reply:
        assert await reply.text() == str(len(packed))
