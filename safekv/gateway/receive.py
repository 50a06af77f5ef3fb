"""Reads a request's body, within the tenant's limits of size and memory, and a limit of time."""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError

from safekv.gateway.limiter import Admission
from safekv.gateway.refusal import Refusal

_BODY_SECONDS = 60


async def receive(request: web.Request, admission: Admission) -> bytes:
    stream = request.content
    try:
        raw = stream.read_nowait() if stream.is_eof() else await _wait_for(request, admission)
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refusal(400, "The body is cut short, or not encoded as stated.") from None
    _make_room(admission, len(raw))
    return raw


async def _wait_for(request: web.Request, admission: Admission) -> bytes:
    # The stated length refuses a large body before it is sent. The count catches a chunked or a
    # compressed one.
    _make_room(admission, request.content_length or 0)
    raw = bytearray()
    async with asyncio.timeout(_BODY_SECONDS):
        while chunk := await request.content.readany():
            _make_room(admission, len(raw) + len(chunk))
            raw += chunk
    return bytes(raw)


def _make_room(admission: Admission, num_bytes: int) -> None:
    if num_bytes > admission.num_bytes:
        if num_bytes > (limit := admission.limits.max_body_bytes):
            raise Refusal(413, f"The body is larger than the limit of {limit:,} bytes.")
        admission.hold(num_bytes)
