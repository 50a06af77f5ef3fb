"""Sends a request to the engine, and its reply back as it arrives."""

import logging
import re
from collections.abc import AsyncIterator, Mapping

import aiohttp
from aiohttp import web

from safekv.gateway.refusal import Refusal

logger = logging.getLogger(__name__)

# Engines read a priority, a session, a request id and a rank from headers, so few are passed.
_REQUEST_HEADERS = ("anthropic-beta", "anthropic-version", "traceparent")
_REPLY_HEADERS = ("Content-Type", "Cache-Control", "Retry-After", "X-Request-Id")
_MAX_WHOLE_REPLY_BYTES = 2**20
_HIDDEN = b"[hidden]"
_SALT_OR_ITS_START = re.compile(rb"skv1-[a-z]+-[0-9a-f-]*")


class Relay:
    _session: aiohttp.ClientSession

    def __init__(self, url: str, key: str | None) -> None:
        self._url = url
        self._key = key
        self._headers = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"

    async def connected(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            # Uvicorn drops an idle connection after 5 s, and with it a request sent just then.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
            # A reply takes as long as it takes. A caller that gives up ends it.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as self._session:
            yield

    async def forward(
        self,
        request: web.Request,
        path: str,
        body: bytes | None,
        salt: str,
        reply_headers: Mapping[str, str],
    ) -> web.StreamResponse:
        """Cancelling this closes the connection, which is how an engine is told to stop."""
        headers = _pick(request.headers, _REQUEST_HEADERS) | self._headers
        try:
            async with self._session.request(
                request.method, self._url + path, data=body, headers=headers, allow_redirects=False
            ) as reply:
                headers = {**_pick(reply.headers, _REPLY_HEADERS), **reply_headers}
                if reply.status >= 300:
                    content = await self._read_error(reply)
                elif (reply.content_length or _MAX_WHOLE_REPLY_BYTES) < _MAX_WHOLE_REPLY_BYTES:
                    content = await reply.read()
                else:
                    return await _stream(request, reply, headers, salt.encode())
        except (aiohttp.ClientError, TimeoutError) as error:
            logger.warning("The engine did not answer: %s", type(error).__name__)
            raise Refusal(502, "The engine did not answer.") from None
        content = content.replace(salt.encode(), _HIDDEN)
        return web.Response(status=reply.status, body=content, headers=headers)

    async def _read_error(self, reply: aiohttp.ClientResponse) -> bytes:
        if reply.status == 401:
            # Passed on, it would tell the caller that its own key is wrong.
            raise Refusal(502, "The engine refused the gateway's key: check gateway.upstream_key.")
        if reply.status < 400:
            raise Refusal(502, "The engine answered with a redirect: check gateway.upstream.")
        content = b""
        while len(content) < _MAX_WHOLE_REPLY_BYTES and (chunk := await reply.content.readany()):
            content += chunk
        # Validation errors quote the request, and may cut it anywhere.
        content = _SALT_OR_ITS_START.sub(_HIDDEN, content)
        return content.replace(f"Bearer {self._key}".encode(), _HIDDEN)


async def _stream(
    request: web.Request, reply: aiohttp.ClientResponse, headers: dict[str, str], salt: bytes
) -> web.StreamResponse:
    # The header asks a proxy in front, such as nginx, not to buffer either.
    headers["X-Accel-Buffering"] = "no"
    response = web.StreamResponse(status=reply.status, headers=headers)
    held = b""
    try:
        await response.prepare(request)
        while chunk := await reply.content.readany():
            chunk, held = hide_salt(held + chunk, salt)
            await response.write(chunk)
        await response.write_eof(held)
    except (aiohttp.ClientError, ConnectionError):
        # One side broke off. A proper ending would pass half a reply off as a whole one.
        if request.transport:
            request.transport.close()
    return response


def hide_salt(chunk: bytes, salt: bytes) -> tuple[bytes, bytes]:
    """What can be sent now, and an end that must wait because it may be the start of the salt."""
    chunk = chunk.replace(salt, _HIDDEN)
    if not chunk.endswith(b"\n"):
        for start in range(max(len(chunk) - len(salt), 0), len(chunk)):
            if salt.startswith(chunk[start:]):
                return chunk[:start], chunk[start:]
    return chunk, b""


def _pick(headers: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name in names if (value := headers.get(name)) and value.isascii()}
