"""Bounds on a server's connections and their headers, which hold for callers with no key too.

aiohttp bounds each header alone, and takes any number of connections.
"""

import asyncio
from typing import cast

from aiohttp import StreamReader, web

MAX_CONNECTIONS = 8192
MAX_HEADER_BYTES = 2**15
"""For one request."""
MAX_WAITING_BYTES = 128 * 2**20
"""For all connections that wait for a request. Past it, the longest waiting is closed."""
READ_BYTES = 2**16

_CONNECTION_BYTES = 2**15
"""What a waiting connection counts for, besides its headers."""
_HEADER_COPIES = 3
"""aiohttp keeps a header as bytes, and as text of up to two bytes a character."""
_MIN_READ_BYTES = 16
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n\r\n"
    b"The headers are larger than the limit of %d KiB.\n" % (MAX_HEADER_BYTES // 1024)
)


class Connections:
    """A protocol factory that stands between asyncio and an aiohttp server."""

    def __init__(self, server: web.Server) -> None:
        self._server = server
        self._application, server.request_handler = server.request_handler, self._handle
        self.buffer = memoryview(bytearray(READ_BYTES))
        self._num_serving = 0
        self._waiting: dict[_Connection, int] = {}
        """The memory that each one counts for, longest waiting first."""
        self._num_waiting_bytes = 0

    def __call__(self) -> asyncio.BaseProtocol:
        return _Connection(self, self._server())

    def add_waiting(self, connection: "_Connection", num_bytes: int) -> None:
        self._waiting[connection] = self._waiting.get(connection, 0) + num_bytes
        self._num_waiting_bytes += num_bytes
        while self._waiting and (
            self._num_waiting_bytes > MAX_WAITING_BYTES
            or self._num_serving + len(self._waiting) > MAX_CONNECTIONS
        ):
            oldest = next(iter(self._waiting))
            self.remove_waiting(oldest)
            oldest.transport.abort()

    def remove_waiting(self, connection: "_Connection") -> None:
        self._num_waiting_bytes -= self._waiting.pop(connection, 0)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.transport is None or request.transport.is_closing():
            raise asyncio.CancelledError
        connection = cast(_Connection, request.transport.get_protocol())
        self.remove_waiting(connection)
        self._num_serving += 1
        num_kept, connection.num_header_bytes = connection.num_header_bytes, 0
        connection.body, connection.is_serving = request.content, True
        try:
            return await self._application(request)
        finally:
            self._num_serving -= 1
            connection.is_serving = False
            if not connection.transport.is_closing():
                # aiohttp keeps a request until the next one comes.
                num_kept += connection.num_header_bytes
                self.add_waiting(connection, _CONNECTION_BYTES + _HEADER_COPIES * num_kept)


class _Connection(asyncio.BufferedProtocol):
    """Counts what arrives outside a body, and passes everything on to aiohttp's protocol."""

    transport: asyncio.Transport

    def __init__(self, connections: Connections, protocol: asyncio.Protocol) -> None:
        self._connections, self._protocol = connections, protocol
        self.is_serving = False
        self.body: StreamReader | None = None
        self.num_header_bytes = 0
        """What has arrived since a handler began or its body grew."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._protocol.connection_made(transport)
        self._connections.add_waiting(self, _CONNECTION_BYTES)

    def get_buffer(self, sizehint: int) -> memoryview:
        if self.is_serving and self.body and not self.body.is_eof():
            return self._connections.buffer
        # A read or two may pass between the headers' end and the handler's start, so leave room.
        return self._connections.buffer[: (MAX_HEADER_BYTES - self.num_header_bytes) // 2]

    def buffer_updated(self, nbytes: int) -> None:
        body, size = self.body, self.body.total_bytes if self.body else 0
        self._protocol.data_received(bytes(self._connections.buffer[:nbytes]))
        if body and body.total_bytes > size:
            self.num_header_bytes = 0
            return
        self.num_header_bytes += nbytes
        if self.num_header_bytes > MAX_HEADER_BYTES - _MIN_READ_BYTES:
            if not self.is_serving:
                self.transport.write(_TOO_LARGE)
            self.transport.abort()
        elif not self.is_serving:
            self._connections.add_waiting(self, _HEADER_COPIES * nbytes)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.remove_waiting(self)
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
