"""A gateway in front of an engine that records what reaches it, on real sockets."""

import asyncio
import contextlib
import json
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from detector.web import listen, serving
from safekv.gateway.app import create_app
from safekv.gateway.keys import hash_key
from safekv.gateway.settings import GatewaySettings

SECRET = "a salt secret for the tests alone"


@dataclass
class Received:
    method: str
    path: str
    headers: object
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


@pytest.fixture
async def serve():
    """Starts an application on a free port, and returns its URL."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(app):
            return await stack.enter_async_context(serving(app, listen("127.0.0.1", 0, ""), 0.1))

        yield start


async def start_engine(serve):
    """Set `answer` to a handler to choose its reply."""

    async def answer(request):
        return web.json_response({"id": "reply"})

    async def handle(request):
        raw = await request.read()
        engine.received.append(Received(request.method, request.raw_path, request.headers, raw))
        return await engine.answer(request)

    engine = SimpleNamespace(received=[], answer=answer)
    app = web.Application(client_max_size=2**26)
    app.router.add_route("*", "/{path:.*}", handle)
    engine.url = await serve(app)
    return engine


@pytest.fixture
async def engine(serve):
    return await start_engine(serve)


@pytest.fixture
def endless_work():
    """An engine's work that only cancellation ends."""

    async def work():
        work.has_begun.set()
        try:
            await asyncio.Future()
        finally:
            work.was_stopped.set()

    work.has_begun, work.was_stopped = asyncio.Event(), asyncio.Event()
    return work


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


class Gateway:
    def __init__(self, url, settings, http, engine):
        self.url, self.settings, self._http, self._engine = url, settings, http, engine

    async def send(self, key, body=None, path="/v1/chat/completions", method="POST", headers=()):
        """The status, headers and text of the reply. A `body` that is not a dict goes as it is."""
        body = {"messages": []} if body is None else body
        headers = [*([("Authorization", f"Bearer {key}")] if key else []), *headers]
        data = json.dumps(body) if isinstance(body, dict) else body
        async with self._http.request(method, self.url + path, data=data, headers=headers) as reply:
            return SimpleNamespace(
                status=reply.status, headers=reply.headers, text=await reply.text()
            )

    async def salt_of(self, key, *args, **kwargs):
        """The salt with which this request reaches the engine."""
        reply = await self.send(key, *args, **kwargs)
        assert reply.status == 200, reply.text
        return self._engine.received[-1].body["cache_salt"]


@pytest.fixture
def start_gateway(serve, engine, http):
    """Tenants are given by name, or as settings. The key of tenant `a` is `key-a`."""

    async def start(tenants=("a", "b"), **changes):
        tenants = [{"name": entry} if isinstance(entry, str) else entry for entry in tenants]
        tenants = [{"key_hashes": [hash_key(f"key-{entry['name']}")], **entry} for entry in tenants]
        usual = {"upstream": engine.url, "salt_secret": SECRET, "check_upstream": False}
        settings = GatewaySettings.model_validate({**usual, "tenants": tenants, **changes})
        return Gateway(await serve(create_app(settings)), settings, http, engine)

    return start


@pytest.fixture
async def gateway(start_gateway):
    return await start_gateway()


@pytest.fixture
async def replica(engine, tmp_path):
    """`safekv gateway` as a process."""
    config = tmp_path / "safekv.yaml"
    tenants = [{"name": name, "key_hashes": [hash_key(f"key-{name}")]} for name in "ab"]
    gateway = {"upstream": engine.url, "salt_secret": "s" * 16, "tenants": tenants}
    config.write_text(json.dumps({"gateway": {**gateway, "check_upstream": False}}))
    words = ["-m", "safekv", "gateway", "--config", config, "--port", "0"]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *words, stderr=asyncio.subprocess.PIPE
    )
    process.advice = json.loads(await process.stderr.readline())["message"]
    process.url = json.loads(await process.stderr.readline())["url"]
    yield process
    if process.returncode is None:
        process.kill()
    await process.wait()


@pytest.fixture
async def connect():
    """Opens a connection, and sends some text on it."""
    with contextlib.ExitStack() as stack:

        async def connect(url, text):
            reader, writer = await asyncio.open_connection("127.0.0.1", int(url.split(":")[2]))
            stack.callback(writer.close)
            writer.write(text.encode())
            return reader, writer

        yield connect
