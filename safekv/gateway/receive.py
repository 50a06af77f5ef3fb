"""Reads and decompresses a request's body, within the tenant's limits and a limit of time."""

import asyncio

from aiohttp import web
from aiohttp.compression_utils import (
    BrotliDecompressor,
    DecompressionBaseHandler,
    ZLibDecompressor,
    ZSTDDecompressor,
)
from aiohttp.http import HttpProcessingError

from safekv.gateway.limiter import Admission
from safekv.gateway.refusal import Refusal

_BODY_SECONDS = 60
_STEP_BYTES = 2**16
"""About the most that one step of decompression takes in or gives out."""
_BROTLI_WINDOW_BYTES = 2**24
"""What Brotli may fill before it gives out anything."""


async def receive(request: web.Request, admission: Admission) -> bytes:
    """The body as it was sent."""
    stream = request.content
    try:
        raw = stream.read_nowait() if stream.is_eof() else await _wait_for(request, admission)
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refusal(400, "The body is cut short.") from None
    _make_room(admission, len(raw))
    return raw


async def decompress(packed: bytes, encoding: str, admission: Admission) -> bytes:
    """Works in steps, between which other tenants are served."""
    if (decompressor := _decompressor(encoding.lower(), packed)) is None:
        return packed
    if isinstance(decompressor, BrotliDecompressor):
        admission.hold(max(len(packed), _BROTLI_WINDOW_BYTES))
    raw, start = bytearray(), 0
    while (has_more := start and decompressor.data_available) or start < len(packed):
        piece = b"" if has_more else packed[start : start + _STEP_BYTES]
        start += len(piece)
        try:
            raw += decompressor.decompress_sync(piece, _STEP_BYTES)
        except Exception:  # Each library has errors of its own.
            raise Refusal(400, "The body is not encoded as Content-Encoding states.") from None
        _make_room(admission, len(raw))
        await asyncio.sleep(0)
    return bytes(raw)


def _decompressor(encoding: str, packed: bytes) -> DecompressionBaseHandler | None:
    match encoding:
        case "gzip":
            return ZLibDecompressor(encoding)
        case "deflate":
            # Some clients leave out zlib's header, whose first byte ends in the hex digit 8.
            return ZLibDecompressor(suppress_deflate_header=packed[:1].hex()[1:] != "8")
        case "br":
            return BrotliDecompressor()
        case "zstd":
            return ZSTDDecompressor()
    return None


async def _wait_for(request: web.Request, admission: Admission) -> bytes:
    # The stated length refuses a large body before it is sent. The count catches a chunked one.
    _make_room(admission, request.content_length or 0)
    raw = bytearray()
    async with asyncio.timeout(_BODY_SECONDS):
        while chunk := await request.content.readany():
            _make_room(admission, len(raw) + len(chunk))
            raw += chunk
    return bytes(raw)


def _make_room(admission: Admission, num_bytes: int) -> None:
    if num_bytes > (limit := admission.limits.max_body_bytes):
        raise Refusal(413, f"The body is larger than the limit of {limit:,} bytes.")
    if num_bytes > admission.num_bytes:
        admission.hold(num_bytes)
