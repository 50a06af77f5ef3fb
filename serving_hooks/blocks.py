"""Tokens as bytes, and their division into blocks, on which every engine and the detector agree."""

import struct
import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Annotated

import msgspec

BYTES_PER_TOKEN = 4


class Model(msgspec.Struct, frozen=True):
    """All that must be equal for two requests with the same tokens to have the same blocks."""

    name: Annotated[str, msgspec.Meta(max_length=1024)]
    vocabulary: Annotated[bytes, msgspec.Meta(max_length=32)]
    """The fingerprint of the tokenizer."""
    block_size: Annotated[int, msgspec.Meta(ge=1, le=65536)]
    lookahead: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0
    """With a drafter, a block's KV also depends on this many tokens after it."""

    def num_blocks(self, tokens: bytes) -> int:
        return max(0, len(tokens) // BYTES_PER_TOKEN - self.lookahead) // self.block_size

    def num_bytes(self, num_blocks: int) -> int:
        """The length of the packed tokens on which so many leading blocks depend."""
        return num_blocks and (num_blocks * self.block_size + self.lookahead) * BYTES_PER_TOKEN

    def head(self, tokens: bytes, num_blocks: int) -> bytes:
        """The tokens on which so many leading blocks depend."""
        return tokens[: self.num_bytes(num_blocks)]

    def digests(self, tokens: bytes, start: int = 0) -> Iterator[bytes]:
        """The hash of each whole block from `start` on. It covers the model and all text before."""
        # Stored ids of prefixes derive from these, so the fields must stay as they are.
        root = (self.name, self.vocabulary, self.block_size, self.lookahead, "")
        prefix = sha256(sha256(msgspec.msgpack.encode(root)).digest())
        width = self.block_size * BYTES_PER_TOKEN
        skipped = self.num_bytes(start + 1) - width
        prefix.update(memoryview(tokens)[:skipped])
        for offset in range(skipped, len(tokens) - width + 1, width):
            prefix.update(tokens[offset : offset + width])
            yield prefix.digest()

    def num_common_blocks(self, one: bytes, other: bytes) -> int:
        """How many leading blocks two texts have in common."""
        if other.startswith(one):
            return self.num_blocks(one)
        width = self.block_size * BYTES_PER_TOKEN
        return num_common_units(one, other, width, self.lookahead * BYTES_PER_TOKEN)


def num_common_units(one: bytes, other: bytes, width: int, extra: int = 0) -> int:
    """How many leading units of `width` bytes are equal in both, with `extra` bytes after them."""
    view, ends = memoryview(one), range(width + extra, min(len(one), len(other)) + 1, width)
    return bisect_left(ends, True, key=lambda end: not other.startswith(view[:end]))


def pack_tokens(token_ids: Sequence[int]) -> bytes:
    # vLLM keeps tokens in an array, which is already laid out as the wire wants.
    if isinstance(token_ids, array) and token_ids.typecode == "i" and sys.byteorder == "little":
        return token_ids.tobytes()
    return struct.Struct(f"<{len(token_ids)}I").pack(*token_ids)


def unpack_tokens(tokens: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(tokens) // BYTES_PER_TOKEN}I", tokens)
