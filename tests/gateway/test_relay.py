"""Replies, errors and cancellation pass through, and the salt does not."""

import asyncio
import gzip
import io
import json
import random
import socket
import sys
import zlib
from itertools import pairwise

import aiohttp
import brotli
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from safekv.gateway.relay import hide_salt
from serving_hooks.scope import derive_salt

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ENCODINGS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda raw: zlib.compress(raw, wbits=-15),
    "GZIP": lambda raw: gzip.compress(raw[:9]) + gzip.compress(raw[9:]),
    "zstd": zstd.compress,
    "br": lambda raw: brotli.compress(raw, quality=1),
}


def open_stream(http, gateway):
    headers = {"Authorization": "Bearer key-a"}
    return http.post(f"{gateway.url}/v1/completions", json={"stream": True}, headers=headers)


async def start_events(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b"data: 1\n\n")
    return response


async def test_an_event_arrives_before_the_next_is_made(gateway, engine, http):
    was_read = asyncio.Event()

    async def answer(request):
        response = await start_events(request)
        await was_read.wait()
        await response.write(b"data: [DONE]\n\n")
        return response

    engine.answer = answer
    async with asyncio.timeout(60), open_stream(http, gateway) as reply:
        assert reply.content_type == "text/event-stream"
        assert await reply.content.readuntil(b"\n\n") == b"data: 1\n\n"
        was_read.set()
        assert await reply.read() == b"data: [DONE]\n\n"


@pytest.mark.parametrize("has_begun", [False, True])
async def test_a_caller_who_leaves_stops_the_engine(gateway, engine, endless_work, has_begun):

    async def answer(request):
        if has_begun:
            await start_events(request)
        return await endless_work()

    engine.answer = answer
    async with asyncio.timeout(60):
        call = asyncio.create_task(gateway.send("key-a"))
        await endless_work.has_begun.wait()
        call.cancel()
        await endless_work.was_stopped.wait()
    assert call.cancelled()


async def test_a_stream_that_breaks_off_does_not_look_whole(gateway, engine, http):
    async def answer(request):
        response = await start_events(request)
        request.transport.close()
        return response

    engine.answer = answer
    async with open_stream(http, gateway) as reply:
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()


@pytest.mark.parametrize("status", [200, 400, 429, 503])
async def test_a_reply_keeps_its_status_and_loses_the_salt(gateway, engine, status):
    salt = await gateway.salt_of("key-a")

    async def answer(request):
        quoted = salt if status == 200 else salt[:-3]
        headers = {"Retry-After": "7", "Set-Cookie": "route=1", "X-Salt": salt}
        return web.Response(status=status, text=f"near '{quoted}'", headers=headers)

    engine.answer = answer
    reply = await gateway.send("key-a")
    assert (reply.status, reply.text) == (status, "near '[hidden]'")
    assert reply.headers["Retry-After"] == "7"
    assert not {"Set-Cookie", "X-Salt"} & set(reply.headers)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 200)))
def test_the_salt_is_hidden_wherever_a_stream_is_cut(cuts):
    salt = derive_salt(b"s" * 16, "a").encode()
    stream = b"data: sk" + salt + b"\n\n" + salt + b" skv1"
    edges, sent, held = [0, *sorted(cuts), None], b"", b""
    for start, end in pairwise(edges):
        chunk, held = hide_salt(held + stream[start:end], salt)
        sent += chunk
    assert sent + held == b"data: sk[hidden]\n\n[hidden] skv1"


async def test_the_engine_gets_its_own_key_and_never_the_callers(start_gateway, engine):
    await (await start_gateway()).send("key-a")
    assert "Authorization" not in engine.received[-1].headers
    assert engine.received[-1].headers["Content-Type"] == "application/json"
    await (await start_gateway(upstream_key="engine-key")).send("key-a")
    assert engine.received[-1].headers["Authorization"] == "Bearer engine-key"


@pytest.mark.parametrize(("status", "cause"), [(401, "upstream_key"), (307, "redirect")])
async def test_a_fault_in_the_gateways_settings_is_named(gateway, engine, status, cause):
    async def answer(request):
        return web.Response(status=status, headers={"Location": "/elsewhere"})

    engine.answer = answer
    reply = await gateway.send("key-a")
    assert (reply.status, cause in reply.text, len(engine.received)) == (502, True, 1)


async def test_an_engine_that_is_down_gives_502(start_gateway):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        gateway = await start_gateway(upstream=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert (await gateway.send("key-a")).status == 502
        assert (await gateway.send(None, b"", "/health", "GET")).status == 200


BAD_BODIES = {
    "not valid JSON": (400, b'{"messages": '),
    "UTF-8": (400, b'{"messages": "\xff"}'),
    "out of range": (400, b'{"temperature": 1e999}'),
    "a JSON object": (400, b"[]"),
    "nested deeper": (400, b"[" * 100_000),
    "250,000 values": (413, b"[" + b"[]," * 300_000 + b"0]"),
    "1,500,000 items": (413, b"[" + b"0," * 1_500_000 + b"0]"),
    "short whole numbers": (413, b"[" + (b"9" * 4000 + b",") * 100 + b"0]"),
    "media parts": (413, b'{"messages": [' + b'{"uuid": "a"},' * 4097 + b"0]}"),
    "surrogates": (400, b'{"messages": "' + rb"\ud83d" * 300_000 + b'"}'),
    "larger than": (413, b" " * (16 * 2**20 + 1)),
}


@pytest.mark.parametrize("cause", BAD_BODIES)
async def test_a_bad_body_is_refused_with_the_cause(gateway, engine, cause):
    status, sent = BAD_BODIES[cause]
    packed = await gateway.send(
        "key-a", gzip.compress(sent), headers=[("Content-Encoding", "gzip")]
    )
    for reply in (packed, await gateway.send("key-a", io.BytesIO(sent))):
        assert (reply.status, cause in reply.text) == (status, True)
    assert not engine.received


@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_a_compressed_body_reads_like_a_plain_one_within_the_same_limit(
    start_gateway, engine, encoding
):
    gateway, headers = (
        await start_gateway(limits={"max_body_bytes": "1MiB"}),
        [("Content-Encoding", encoding)],
    )
    words = "é" * 200_000 + random.Random(0).randbytes(200_000).hex()
    assert "not encoded as" in (await gateway.send("key-a", b"\xff" * 99, headers=headers)).text
    for text, status in [(words, 200), ("é" * 2**22, 413)]:
        packed = ENCODINGS[encoding](json.dumps({"messages": text}, ensure_ascii=False).encode())
        assert (await gateway.send("key-a", packed, headers=headers)).status == status
    assert [received.body["messages"] for received in engine.received] == [words]


@pytest.mark.parametrize(
    ("sent", "arrives"),
    [
        (r"cut \ud83d", "cut \ufffd"),
        (r"\uDE00 rest", "\ufffd rest"),
        (r"\ud83d\ud83d\ude00\ud83d\n", "\ufffd😀\ufffd\n"),
        (r"\\ud83d \ud83d", "\\ud83d \ufffd"),
    ],
)
async def test_half_an_emoji_becomes_a_replacement_character(gateway, engine, sent, arrives):
    assert (await gateway.send("key-a", f'{{"messages": "{sent}"}}')).status == 200
    assert engine.received[-1].body["messages"] == arrives
    for broken in (f'{{"messages": "{sent}"', f'{{"messages": "{sent}", "n": NaN}}'):
        assert "not valid JSON" in (await gateway.send("key-a", broken)).text


async def test_a_malformed_request_is_not_quoted_in_the_log(gateway, caplog):
    await gateway.send("key-a")
    reader, writer = await asyncio.open_connection("127.0.0.1", int(gateway.url.split(":")[2]))
    writer.write(b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nAuthorization Bearer key-a\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert "key-a" not in caplog.text
