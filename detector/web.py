"""Serving an aiohttp application, and stopping on a signal. Hooks do not import this."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from aiohttp import web, web_protocol

from detector.connections import READ_BYTES, Connections

_BACKLOG = 2048
_SHUTDOWN_SECONDS = 3
_IDLE_SECONDS = 20
"""aiohttp closes a connection that has not sent a request's whole headers in this time."""


def listen(host: str, port: int, setting: str) -> socket.socket:
    """Binding comes first, so that a port in use is reported before any model loads."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise OSError(f"{setting}: cannot listen on {host}:{port}: {cause}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, shutdown_seconds: float = _SHUTDOWN_SECONDS
) -> AsyncIterator[str]:
    """Yields the server's URL. Handlers get bodies as they were sent, compressed or not."""
    # aiohttp would parse 32 pipelined requests ahead on each connection, and has no option for it.
    web_protocol.MAX_MSG_QUEUE_SIZE = 2
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        keepalive_timeout=_IDLE_SECONDS,
        read_bufsize=READ_BYTES // 2,
        shutdown_timeout=shutdown_seconds,
    )
    await runner.setup()
    try:
        assert runner.server
        loop, connections = asyncio.get_running_loop(), Connections(runner.server)
        with closing(await loop.create_server(connections, sock=listener, backlog=_BACKLOG)):
            yield url_of(listener)
    finally:
        await runner.cleanup()


def cancel_on_signals() -> None:
    """SIGINT, SIGTERM or SIGHUP cancels the calling task, once, so that its clean-up can finish."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()

    def cancel() -> None:
        if task and not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, cancel)
