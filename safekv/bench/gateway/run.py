"""What the gateway costs against a bare pass-through on aiohttp, and whether many streams hold.

The engine is a stand-in that answers at once, so that nothing hides the proxies' own work. Each
proxy has a process to itself, and throughput is requests per second of that process's CPU time:
what it would serve with a core of its own.
"""

import argparse
import asyncio
import contextlib
import io
import json
import multiprocessing
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

import aiohttp
from aiohttp import web

from detector.web import listen, serving
from safekv.bench.gateway.costly_bodies import FULL_BYTES, costly_parts, plain_body
from safekv.commands.gateway import allow_many_connections
from safekv.gateway.app import create_app
from safekv.gateway.keys import hash_key, new_key
from safekv.gateway.settings import GatewaySettings, Tenant

TARGET = 0.8
NUM_STREAMS = 500
_NUM_CALLERS = 32
_NUM_EVENTS = 32
_PATH = "/v1/chat/completions"
_UNREAD_PATH = "/v1/embeddings"
_MESSAGES = [
    {"role": "system", "content": "Answer questions about orders, briefly and kindly.\n" * 160},
    {"role": "user", "content": "Where is my parcel?"},
]
_WHOLE_REPLY = json.dumps({"choices": [{"message": {"content": "On its way. " * 40}}]}).encode()


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    allow_many_connections()
    return asyncio.run(_measure(num_rounds=15 if arguments.quick else 45))


async def _measure(num_rounds: int) -> dict[str, Any]:
    engine, key = _Engine(), new_key()
    async with contextlib.AsyncExitStack() as stack:
        settings = GatewaySettings.model_validate({
            "upstream": await stack.enter_async_context(_serving(engine.app)),
            "salt_secret": secrets.token_hex(32),
            "tenants": [Tenant(name="load", key_hashes=(hash_key(key),))],
            "limits": {"requests_per_minute": 10**9},
            "check_upstream": False,
        })  # fmt: skip
        bare, gateway = (
            stack.enter_context(_proxy(settings, is_bare)) for is_bare in (True, False)
        )
        http = await stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
            )
        )
        kinds = {}
        for kind, size in (("whole", 640), ("streamed", 320)):
            print(f"Measuring {kind} replies", file=sys.stderr)
            kinds[kind] = await _compare(http, bare, gateway, kind == "streamed", size, num_rounds)
        print("Measuring costly bodies", file=sys.stderr)
        bodies = {name: await _cost_of(http, gateway, part) for name, part in costly_parts()}
        print(f"Holding {NUM_STREAMS} streams", file=sys.stderr)
        num_whole = sum(
            await asyncio.gather(*(_hold(http, gateway, n) for n in range(NUM_STREAMS)))
        )

    ratio = min(kind["ratio"] for kind in kinds.values())
    return {
        "throughput_vs_bare_proxy": ratio,
        "meets_target": ratio >= TARGET,
        **kinds,
        "costly_bodies": bodies,
        "concurrent_streams": engine.most_held,
        "streams_lost": NUM_STREAMS - num_whole,
        "gates": {
            "every_reply_whole": bare.num_failed == gateway.num_failed == 0,
            "gateway_salted_every_request": engine.salted[True] == gateway.num_sent,
            "bare_proxy_salted_none": engine.salted[False] == bare.num_sent,
            "all_streams_open_at_once": engine.most_held == NUM_STREAMS,
            "no_stream_lost": num_whole == NUM_STREAMS,
        },
    }


def _events(label: object) -> list[bytes]:
    line = 'data: {"id":"%s","choices":[{"index":0,"delta":{"content":"word %d"}}]}\n\n'
    return [(line % (label, n)).encode() for n in range(_NUM_EVENTS)]


async def _discard(request: web.Request) -> web.Response:
    await request.release()
    return web.Response()


class _Engine:
    def __init__(self) -> None:
        self.app = web.Application()
        self.app.router.add_post(_PATH, self._answer)
        self.app.router.add_post(_UNREAD_PATH, _discard)
        self.salted: Counter[bool] = Counter()
        self.most_held = self._num_held = 0
        self._all_held = asyncio.Event()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.salted["cache_salt" in body] += 1
        if not body["stream"]:
            return web.Response(body=_WHOLE_REPLY, content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in _events(body.get("seed")):
            await response.write(event)
            await (self._wait_for_all() if "seed" in body else asyncio.sleep(0))
        return response

    async def _wait_for_all(self) -> None:
        """No stream gets its second event until all have had their first."""
        self._num_held += 1
        self.most_held = max(self.most_held, self._num_held)
        if self._num_held == NUM_STREAMS:
            self._all_held.set()
        try:
            await self._all_held.wait()
            await asyncio.sleep(0.05)
        finally:
            self._num_held -= 1


@dataclass
class _Proxy:
    url: str
    pipe: Connection
    num_sent: int = 0
    num_failed: int = 0

    def cpu_seconds(self) -> float:
        self.pipe.send(None)
        return float(self.pipe.recv())

    async def call(self, http: aiohttp.ClientSession, body: bytes, expected: bytes) -> bool:
        self.num_sent += 1
        is_whole = False
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(60), http.post(self.url + _PATH, data=body) as reply:
                is_whole = await reply.read() == expected
        self.num_failed += not is_whole
        return is_whole


async def _hold(http: aiohttp.ClientSession, proxy: _Proxy, number: int) -> bool:
    body = json.dumps({"messages": _MESSAGES, "stream": True, "seed": number}).encode()
    return await proxy.call(http, body, b"".join(_events(number)))


async def _cost_of(http: aiohttp.ClientSession, gateway: _Proxy, part: bytes) -> dict[str, float]:
    """The CPU time of a body with this part over that of prose: in a full body, and alone."""

    async def seconds(body: bytes) -> float:
        before = gateway.cpu_seconds()
        async with http.post(gateway.url + _UNREAD_PATH, data=io.BytesIO(body)) as reply:
            gateway.num_failed += reply.status != 200
        return gateway.cpu_seconds() - before

    costs = {}
    for name, size in (("in_full_body", FULL_BYTES), ("alone", len(part) + 100)):
        costly, plain = plain_body(size, part), plain_body(size)
        pairs = [(await seconds(costly), await seconds(plain)) for _ in range(3)]
        costs[f"{name}_vs_plain"] = median(ours / theirs for ours, theirs in pairs)
        costs[f"{name}_ms"] = 1000 * median(ours for ours, _ in pairs)
    return costs


async def _compare(
    http: aiohttp.ClientSession,
    bare: _Proxy,
    gateway: _Proxy,
    is_streamed: bool,
    num_requests: int,
    num_rounds: int,
) -> dict[str, float]:
    body = json.dumps({"model": "m", "messages": _MESSAGES, "stream": is_streamed}).encode()
    expected = b"".join(_events(None)) if is_streamed else _WHOLE_REPLY

    async def call_in_turn(proxy: _Proxy) -> None:
        for _ in range(num_requests // _NUM_CALLERS):
            await proxy.call(http, body, expected)

    async def rates(proxy: _Proxy) -> tuple[float, float]:
        cpu, wall = proxy.cpu_seconds(), time.perf_counter()
        await asyncio.gather(*(call_in_turn(proxy) for _ in range(_NUM_CALLERS)))
        cpu, wall = proxy.cpu_seconds() - cpu, time.perf_counter() - wall
        return num_requests / cpu, num_requests / wall

    # Short turns, so that both meet the same noise. The first pair only warms up.
    pairs = [(await rates(bare), await rates(gateway)) for _ in range(num_rounds + 1)][1:]
    return {
        "ratio": median(ours[0] / theirs[0] for theirs, ours in pairs),
        "wall_clock_ratio": median(ours[1] / theirs[1] for theirs, ours in pairs),
        "gateway_requests_per_cpu_second": median(ours[0] for _, ours in pairs),
        "bare_requests_per_cpu_second": median(theirs[0] for theirs, _ in pairs),
    }


def _serving(app: web.Application) -> contextlib.AbstractAsyncContextManager[str]:
    return serving(app, listen("127.0.0.1", 0, "bench"))


@contextlib.contextmanager
def _proxy(settings: GatewaySettings, is_bare: bool) -> Iterator[_Proxy]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_run_proxy, args=(settings, is_bare, theirs), daemon=True
    )
    process.start()
    theirs.close()
    try:
        yield _Proxy(ours.recv(), ours)
    finally:
        process.kill()
        process.join()


def _run_proxy(settings: GatewaySettings, is_bare: bool, pipe: Connection) -> None:
    async def serve() -> None:
        app = _bare_proxy(str(settings.upstream)) if is_bare else create_app(settings)
        async with _serving(app) as url:
            pipe.send(url)
            while True:
                await asyncio.to_thread(pipe.recv)
                pipe.send(time.process_time())

    with contextlib.suppress(EOFError, KeyboardInterrupt):
        asyncio.run(serve())


def _bare_proxy(upstream: str) -> web.Application:
    """Reads nothing of what it passes."""
    http = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json"},
    )

    async def forward(request: web.Request) -> web.StreamResponse:
        async with http.post(upstream + _PATH, data=await request.read()) as reply:
            headers = {"Content-Type": reply.headers["Content-Type"]}
            if reply.content_length is not None:
                return web.Response(status=reply.status, body=await reply.read(), headers=headers)
            response = web.StreamResponse(status=reply.status, headers=headers)
            await response.prepare(request)
            while chunk := await reply.content.readany():
                await response.write(chunk)
            return response

    app = web.Application()
    app.router.add_post(_PATH, forward)
    return app
