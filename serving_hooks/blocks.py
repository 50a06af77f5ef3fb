"""The unsalted names of blocks, on which every engine and the detector agree."""

import struct
import sys
from array import array
from collections.abc import Iterator, Sequence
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

    def root(self, adapter: str) -> Digest:
        return _root(self.name, self.vocabulary, self.block_size, adapter)

    def digests(self, adapter: str, tokens: bytes) -> Iterator[Digest]:
        """One for each whole block, made lazily: a lookup stops at the first private one."""
        # One running hash of the whole prefix takes a third less time than a new one a block.
        prefix = sha256(self.root(adapter))
        width = self.block_size * BYTES_PER_TOKEN
        for start in range(0, len(tokens) - width + 1, width):
            prefix.update(tokens[start : start + width])
            yield prefix.digest()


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
