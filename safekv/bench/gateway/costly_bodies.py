"""The request bodies, just within the gateway's limits, that cost it the most to rewrite."""

from collections.abc import Iterator

from safekv.gateway.media import MAX_PARTS
from safekv.gateway.parsing import MAX_ITEMS, MAX_VALUES

FULL_BYTES = 16 * 2**20
_LINE = rb"Answer questions about orders, briefly and kindly.\n"


def plain_body(size: int, rest: bytes = b"0") -> bytes:
    """A chat of `size` bytes: one message of prose, and then `rest`."""
    frame = b'{"messages":[{"role":"user","content":"%b"},%b]}'
    return frame % (_LINE * ((size - len(frame) - len(rest)) // len(_LINE)), rest)


def costly_parts() -> Iterator[tuple[str, bytes]]:
    """Each goes among the messages, where the gateway also looks for media."""
    most, room = MAX_VALUES - 20, FULL_BYTES - 1000
    yield "token ids", b"[" + b"12345," * (MAX_ITEMS - 20) + b"0]"
    yield "zeros", b"0," * (MAX_ITEMS - 20) + b"0"
    yield "fractions", b"2.2250738585072011e-308," * (most // 2) + b"0"
    yield "long numbers", (b"9" * 4300 + b",") * 20 + b"0"
    yield "strings", b'"ab",' * most + b"0"
    yield "fields", b"{" + b"".join(b'"%d":0,' % n for n in range(most)) + b'"":0}'
    yield "objects", b'{"a":0},' * (most // 2) + b"0"
    yield "lists", b"[[0]]," * (most // 2) + b"0"
    yield "media parts", b'{"image_url":"data:,"},' * MAX_PARTS + b"0"
    yield "escapes", b'"' + rb"\n" * (room // 2) + b'"'
    yield "half pairs", b'"' + rb"\ud83d" * most + b'"'
    yield "escapes and a half pair", b'"' + rb"\\\"" * (room // 4) + rb'\ud83d"'
