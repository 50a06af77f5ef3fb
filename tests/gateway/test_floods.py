"""Under each flood, the gateway's process stays small and serves another tenant."""

import asyncio
import contextlib
import gzip
import re
from pathlib import Path

import brotli
import pytest

from safekv.commands.gateway import allow_many_connections

MAX_PEAK_MIB = 512
START = b"POST /v1/completions HTTP/1.1\r\nHost: a\r\n"
KEY = b"X-Api-Key: key-a\r\n"
LONG_HEADER = b"X-Padding: " + b"\xff" * 7900 + b"\r\n"
SPACES = brotli.compress(b" " * 2**25, quality=5, lgwin=24)
FLOATS = gzip.compress(b'{"prompt": "\\ud83d", "stop": [' + b"0.5," * 3_000_000 + b"0]}")


def packed(encoding, body, headers=b"", num_missing=0):
    length = len(body) + num_missing
    return (
        START + headers + b"Content-Encoding: %b\r\nContent-Length: %d\r\n\r\n" % (encoding, length)
    ) + body


FLOODS = {
    "brotli with no key": (80, packed(b"br", SPACES, num_missing=1)),
    "brotli with a key": (6, packed(b"br", SPACES, KEY)),
    "floats and half a surrogate pair": (8, packed(b"gzip", FLOATS, KEY)),
    "long unfinished headers": (1200, START + LONG_HEADER * 126),
    "unfinished headers within the limit": (
        4000,
        START + LONG_HEADER * 3 + b"\r\n" + START + LONG_HEADER * 3,
    ),
}


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's peak of memory")
@pytest.mark.parametrize("name", FLOODS)
async def test_a_flood_takes_little_memory_and_stops_no_other_tenant(replica, http, name):
    num_connections, sent = FLOODS[name]
    allow_many_connections()

    async def flood_on_one_connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", int(replica.url.split(":")[2]))
        still_open.callback(lambda: writer.transport.abort())
        with contextlib.suppress(ConnectionError):
            for start in range(0, len(sent), 2**16):
                writer.write(sent[start : start + 2**16])
                await writer.drain()
            if b"\r\n\r\n" in sent:
                assert b" 200 " not in await reader.readline()

    async def flood():
        for start in range(0, num_connections, 200):
            batch = range(start, num_connections)[:200]
            await asyncio.gather(*(flood_on_one_connection() for _ in batch))

    async def ask():
        url, body = f"{replica.url}/v1/completions", {"prompt": "x" * 100_000}
        async with http.post(url, json=body, headers={"X-Api-Key": "key-b"}) as reply:
            return reply.status

    with contextlib.ExitStack() as still_open:
        flooding, statuses = asyncio.create_task(flood()), set()
        while not flooding.done():
            statuses.add(await ask())
        await flooding
        statuses.add(await ask())
        status = await asyncio.to_thread(Path(f"/proc/{replica.pid}/status").read_text)
    peak_mib = int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) // 1024
    print(f"{name}: {peak_mib} MiB")
    assert statuses == {200}
    assert peak_mib < MAX_PEAK_MIB
