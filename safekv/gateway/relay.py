"""Sends a request to the engine, and its reply back as it arrives."""

import logging
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field

import aiohttp
from aiohttp import hdrs, web
from aiohttp.abc import AbstractStreamWriter

from safekv.gateway.limiter import Admission
from safekv.gateway.refusal import Refusal
from safekv.gateway.settings import Upstream

logger = logging.getLogger(__name__)

# Engines read a priority, a session, a request id and a rank from headers, so few are passed.
_REQUEST_HEADERS = ("anthropic-beta", "anthropic-version", "traceparent")
_REPLY_HEADERS = (hdrs.CONTENT_TYPE, hdrs.CACHE_CONTROL, hdrs.RETRY_AFTER, "X-Request-Id")
_BUFFER_BYTES = 2**16
"""The most that asyncio buffers for a socket before a writer has to wait."""
_MAX_ERROR_BYTES = 2**20
_HIDDEN = b"[hidden]"
_SALT_OR_ITS_START = re.compile(rb"skv1-[a-z]+-[0-9a-f-]*")


class Upload(aiohttp.Payload):
    """A body that is freed once it is sent. aiohttp would keep plain bytes until the reply ends."""

    def __init__(self, content: bytes, admission: Admission) -> None:
        admission.hold(len(content))
        super().__init__(content, content_type="application/json")
        self._size, self._autoclose, self._admission = len(content), True, admission

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        content, self._value, self._consumed = self._value, b"", True
        # In pieces, or the transport would make a copy of its own.
        for start in range(0, len(content), _BUFFER_BYTES):
            await writer.write(content[start : start + _BUFFER_BYTES])
        self._admission.hold(0)


@dataclass(slots=True)
class Call:
    """One request to the engine."""

    model: str
    path: str
    salt: str
    admission: Admission
    headers: dict[str, str]
    upload: Upload | None = None
    reply_headers: dict[str, str] = field(default_factory=dict)


class Relay:
    _session: aiohttp.ClientSession

    def __init__(self, upstream: Upstream) -> None:
        self._url, self._key = upstream.url, upstream.plain_key
        self._headers = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"

    async def connected(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            # Uvicorn drops an idle connection after 5 s, and with it a request sent just then.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
            # A reply takes as long as it takes. A caller that gives up ends it.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_BUFFER_BYTES,
            headers=self._headers,
        ) as self._session:
            yield

    async def forward(self, request: web.Request, call: Call) -> web.StreamResponse:
        """Cancelling this closes the connection, which is how an engine is told to stop."""
        headers = _copy(request.headers, _REQUEST_HEADERS, call.headers)
        url = self._url + call.path
        try:
            async with self._session.request(
                request.method, url, data=call.upload, headers=headers, allow_redirects=False
            ) as reply:
                headers = _copy(reply.headers, _REPLY_HEADERS, call.reply_headers)
                if reply.status >= 300:
                    content = await self._read_error(reply)
                elif (reply.content_length or _BUFFER_BYTES) < _BUFFER_BYTES:
                    content = await reply.read()
                else:
                    return await _stream(request, reply, headers, call)
        except (aiohttp.ClientError, TimeoutError) as error:
            logger.warning("The engine at %s did not answer: %s", self._url, type(error).__name__)
            raise Refusal(502, "The engine did not answer.") from None
        content = content.replace(call.salt.encode(), _HIDDEN)
        return web.Response(status=reply.status, body=content, headers=headers)

    async def _read_error(self, reply: aiohttp.ClientResponse) -> bytes:
        if reply.status == 401:
            # Passed on, it would tell the caller that its own key is wrong.
            raise Refusal(
                502, "The engine refused the gateway's upstream_key, or this model's key."
            )
        if reply.status < 400:
            raise Refusal(502, "The engine answered with a redirect: check its URL.")
        content = b""
        while len(content) < _MAX_ERROR_BYTES and (chunk := await reply.content.readany()):
            content += chunk
        # Validation errors quote the request, and may cut it anywhere.
        content = _SALT_OR_ITS_START.sub(_HIDDEN, content)
        return content.replace(f"Bearer {self._key}".encode(), _HIDDEN) if self._key else content


async def _stream(
    request: web.Request, reply: aiohttp.ClientResponse, headers: dict[str, str], call: Call
) -> web.StreamResponse:
    # The header asks a proxy in front, such as nginx, not to buffer either.
    headers["X-Accel-Buffering"] = "no"
    response = web.StreamResponse(status=reply.status, headers=headers)
    held, salt, transport = b"", call.salt.encode(), request.transport
    try:
        await response.prepare(request)
        while chunk := await reply.content.readany():
            chunk, held = hide_salt(held + chunk, salt)
            if transport and transport.get_write_buffer_size() + len(chunk) > _BUFFER_BYTES:
                call.admission.hold_reply()
                await response.write(chunk)
                call.admission.hold(0)
            else:
                await response.write(chunk)
        await response.write_eof(held)
    except (aiohttp.ClientError, ConnectionError, Refusal):
        # A proper ending would pass half a reply off as a whole one.
        if transport:
            transport.abort()
    return response


def hide_salt(chunk: bytes, salt: bytes) -> tuple[bytes, bytes]:
    """What can be sent now, and an end that must wait because it may be the start of the salt."""
    chunk = chunk.replace(salt, _HIDDEN)
    if not chunk.endswith(b"\n"):
        for start in range(max(len(chunk) - len(salt), 0), len(chunk)):
            if salt.startswith(chunk[start:]):
                return chunk[:start], chunk[start:]
    return chunk, b""


def _copy(headers: Mapping[str, str], names: Iterable[str], into: dict[str, str]) -> dict[str, str]:
    for name in names:
        if name in headers and (value := headers[name]).isascii():
            into[name] = value
    return into
