"""`safekv gateway` as a process, called by the official clients."""

import asyncio
import contextlib
import io
import json
import signal

import anthropic
import openai
import psutil
import pytest
from aiohttp import web

from safekv.cli import main


async def test_the_official_clients_reach_every_route(replica, engine):
    async def answer(request):
        return web.json_response({"id": "reply", "data": [{"id": "m", "embedding": [0.5]}]})

    engine.answer = answer
    turns = [{"role": "user", "content": "Hello"}]
    async with (
        openai.AsyncOpenAI(base_url=f"{replica.url}/v1", api_key="key-a") as first,
        anthropic.AsyncAnthropic(base_url=replica.url, api_key="key-a") as second,
    ):
        assert (await first.models.list()).data[0].id == "m"
        assert (await first.models.retrieve("maker/m-1.5")).id == "reply"
        assert engine.received.pop().path == "/v1/models/maker/m-1.5"
        assert (await first.embeddings.create(model="m", input="Hi")).data[0].embedding == [0.5]
        replies = [
            await first.chat.completions.create(model="m", messages=turns),
            await first.completions.create(model="m", prompt="Hello"),
            await first.responses.create(model="m", input="Hello"),
            await second.messages.create(model="m", messages=turns, max_tokens=1),
            await second.beta.messages.count_tokens(model="m", messages=turns),
        ]
        assert {reply.id for reply in replies} == {"reply"}
        with pytest.raises(openai.AuthenticationError, match="key is not valid"):
            await first.with_options(api_key="wrong").models.list()
        with pytest.raises(anthropic.NotFoundError, match="keep tenants apart"):
            await second.messages.batches.list()
    assert len({received.body["cache_salt"] for received in engine.received[1:]}) == 1
    assert not any("key-a" in str(received.headers) for received in engine.received)


async def test_sigterm_lets_a_stream_end(replica, engine, http):
    may_end = asyncio.Event()

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await may_end.wait()
        await response.write(b"the end")
        return response

    engine.answer = answer
    async with http.post(
        f"{replica.url}/v1/completions", json={}, headers={"X-Api-Key": "key-a"}
    ) as reply:
        replica.send_signal(signal.SIGTERM)
        await asyncio.sleep(0.3)
        may_end.set()
        assert await reply.read() == b"the end"
    assert (await replica.wait(), await replica.stderr.read()) == (0, b"")


async def test_a_body_is_freed_while_its_reply_streams(replica, engine, http):
    async def answer(request):
        engine.received.clear()
        await web.StreamResponse().prepare(request)
        await asyncio.Future()

    engine.answer = answer
    body = json.dumps({"prompt": "x" * 15_000_000, "stream": True}).encode()
    process, url = psutil.Process(replica.pid), f"{replica.url}/v1/completions"
    before = process.memory_info().rss
    async with contextlib.AsyncExitStack() as streams:
        for _ in range(12):
            call = http.post(url, data=io.BytesIO(body), headers={"X-Api-Key": "key-a"})
            assert (await streams.enter_async_context(call)).status == 200
        assert process.memory_info().rss - before < 6 * len(body)


def test_it_says_at_its_start_that_too_few_tenants_vote(replica):
    assert "needs 3 voting accounts, and the gateway has 0" in replica.advice
    assert "--policy detected" in replica.advice


def test_without_settings_it_says_what_is_missing(capsys):
    assert main(["gateway"]) == 2
    assert "gateway.upstream is not set" in capsys.readouterr().err
