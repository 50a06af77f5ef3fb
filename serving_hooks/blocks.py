"""The unsalted names of blocks, on which every engine and the detector agree."""

import struct
import sys
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Annotated

import msgspec

BYTES_PER_TOKEN = 4

Digest = bytes
"""Names a block and all before it, whoever sent them."""
Key = bytes
"""An engine's own name for one scope's copy of a block. Only that engine can read it."""


class Model(msgspec.Struct, frozen=True):
    """All that must be equal for two requests to have the same blocks, the adapter aside."""

    name: Annotated[str, msgspec.Meta(max_length=1024)]
    vocabulary: Annotated[bytes, msgspec.Meta(max_length=32)]
    """The fingerprint of the tokenizer."""
    block_size: Annotated[int, msgspec.Meta(ge=1, le=65536)]
    lookahead: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0
    """With a drafter, a block's KV also depends on this many tokens after it."""

    def root(self, adapter: str) -> Digest:
        return _root(self.name, self.vocabulary, self.block_size, self.lookahead, adapter)

    def num_blocks(self, tokens: bytes) -> int:
        return max(0, len(tokens) // BYTES_PER_TOKEN - self.lookahead) // self.block_size

    def num_bytes(self, num_blocks: int) -> int:
        """The length of the packed tokens on which so many leading blocks depend."""
        return num_blocks and (num_blocks * self.block_size + self.lookahead) * BYTES_PER_TOKEN

    def digests(self, adapter: str, tokens: bytes, start: int = 0) -> Iterator[Digest]:
        """One for each whole block from `start` on, made lazily: a lookup stops early."""
        # One running hash of the whole prefix takes a third less time than a new one a block.
        prefix = sha256(self.root(adapter))
        width = self.block_size * BYTES_PER_TOKEN
        skipped = self.num_bytes(start + 1) - width
        prefix.update(memoryview(tokens)[:skipped])
        for offset in range(skipped, len(tokens) - width + 1, width):
            prefix.update(tokens[offset : offset + width])
            yield prefix.digest()

    def digest_finder(self, adapter: str, tokens: bytes) -> Callable[[int], Digest]:
        """Gives the digest of any block. Going forward, it hashes no token twice."""
        root, view = self.root(adapter), memoryview(tokens)
        prefix, num_hashed = sha256(root), 0

        def digest_at(position: int) -> Digest:
            nonlocal prefix, num_hashed
            end = self.num_bytes(position + 1)
            if end < num_hashed:
                prefix, num_hashed = sha256(root), 0
            prefix.update(view[num_hashed:end])
            num_hashed = end
            return prefix.digest()

        return digest_at

    def num_common_blocks(self, one: bytes, other: bytes, start: int = 0) -> int:
        """How many blocks are alike at the head of two texts that both begin at block `start`."""
        view, skipped = memoryview(one), self.num_bytes(start)

        def differs(count: int) -> bool:
            end = self.num_bytes(start + count) - skipped
            return end > len(one) or not other.startswith(view[:end])

        most = len(one) // (self.block_size * BYTES_PER_TOKEN)
        return bisect_left(range(1, most + 1), True, key=differs) if differs(most) else most


@lru_cache(maxsize=256)
def _root(*fields: object) -> Digest:
    return sha256(msgspec.msgpack.encode(fields)).digest()


def pack_tokens(token_ids: Sequence[int]) -> bytes:
    # vLLM keeps tokens in an array, which is already laid out as the wire wants.
    if isinstance(token_ids, array) and token_ids.typecode == "i" and sys.byteorder == "little":
        return token_ids.tobytes()
    return struct.Struct(f"<{len(token_ids)}I").pack(*token_ids)


def unpack_tokens(tokens: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(tokens) // BYTES_PER_TOKEN}I", tokens)
