"""The engine's tokenizer, reduced to a table of each token's bytes.

The detector turns tokens back into text with it. A table needs no model files and runs no code,
and it says exactly which characters a block touches, also where one character spans two blocks.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import accumulate, pairwise
from typing import Any, Protocol

import msgspec

_UNKNOWN = b"\xff"  # Never valid in UTF-8, so the text ends where such a token stands.
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_SAMPLE = "Card 4111-22,\n\tnaïve  € 漢字 🙂 a_b@c.de"


class Tokenizer(Protocol):
    """The part of a Hugging Face tokenizer that is used here."""

    def get_vocab(self) -> Mapping[Any, int]: ...
    def get_added_vocab(self) -> Mapping[str, int]: ...
    def encode(self, text: str, *, add_special_tokens: bool) -> Any: ...


class UnknownTokenizerError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Decoded:
    text: str
    block_ends: list[int]
    """For each whole block in `text`, how many characters it and those before it touch."""
    is_whole: bool
    """False if `text` stops short, at bytes that are no UTF-8."""


@dataclass(frozen=True)
class Vocabulary:
    pieces: Sequence[bytes]

    @classmethod
    def from_tokenizer(cls, tokenizer: Tokenizer) -> "Vocabulary":
        """Tries each way to spell bytes, and keeps the one that gives a sample text back."""
        sample = tokenizer.encode(_SAMPLE, add_special_tokens=False)
        for vocabulary in map(cls, _spellings(tokenizer)):
            # SentencePiece puts a space before the first word.
            if vocabulary.decode(sample, block_size=1).text.removeprefix(" ") == _SAMPLE:
                return vocabulary
        raise UnknownTokenizerError(
            "the tokenizer is not byte-level BPE, Tekken or SentencePiece with byte fallback"
        )

    @cached_property
    def fingerprint(self) -> bytes:
        return sha256(msgspec.msgpack.encode(self.pieces)).digest()

    def decode(
        self, token_ids: Sequence[int], block_size: int, lookahead: int = 0, is_start: bool = True
    ) -> Decoded:
        """Tokens that are not a prompt's start may begin within a character, which is skipped."""
        table, size = self.pieces, len(self.pieces)
        pieces = [table[token] if token < size else _UNKNOWN for token in token_ids]
        for position, piece in enumerate(() if is_start else pieces):
            pieces[position] = piece.lstrip(_CONTINUATION_BYTES)
            if pieces[position]:
                break
        raw = b"".join(pieces)
        try:
            text, num_valid_bytes = raw.decode(), len(raw)
        except UnicodeDecodeError as error:
            text, num_valid_bytes = raw[: error.start].decode(), error.start

        ends = range(block_size + lookahead, len(pieces) + 1, block_size)
        blocks = [b"".join(pieces[start:end]) for start, end in pairwise((0, *ends))]
        num_valid_blocks = sum(end <= num_valid_bytes for end in accumulate(map(len, blocks)))
        # A character counts from its first byte on, as that byte already gives some of it away.
        lengths = (len(block.translate(None, _CONTINUATION_BYTES)) for block in blocks)
        block_ends = list(accumulate(lengths))[:num_valid_blocks]
        return Decoded(text, block_ends, num_valid_bytes == len(raw))


def _spellings(tokenizer: Tokenizer) -> Iterator[list[bytes]]:
    """Each token's bytes, by each way in which a tokenizer may name them."""
    tekken = getattr(tokenizer, "tokenizer", None)
    if tekken is not None and hasattr(tekken, "id_to_byte_piece"):
        # vLLM's wrapper names tokens by decoded text, which loses parts of characters.
        yield [
            tekken.id_to_byte_piece(token) or tekken.id_to_piece(token).encode()
            for token in range(tekken.n_words)
        ]
    names, added = tokenizer.get_vocab(), tokenizer.get_added_vocab()
    if isinstance(next(iter(names)), bytes):
        # Hunyuan's tiktoken names tokens by their bytes, and lists its special ones apart.
        yield _table(names, bytes, {**getattr(tokenizer, "special_tokens", {}), **added})
        return
    yield _table(names, _from_byte_level, added)
    # Gemma lists runs of ▁ as added tokens. They are spaces, unlike the ▁ in DeepSeek's markers.
    spaces = {name.replace("▁", " "): token for name, token in added.items() if not name.strip("▁")}
    yield _table(names, _from_sentencepiece, {**added, **spaces})


def _table(
    names: Mapping[Any, int], to_bytes: Callable[[Any], bytes], added: Mapping[str, int]
) -> list[bytes]:
    """Each id's bytes. Added tokens are named by their plain text."""
    by_id = {token: to_bytes(name) for name, token in names.items()}
    by_id |= {token: name.encode() for name, token in added.items()}
    return [by_id.get(token, _UNKNOWN) for token in range(max(by_id) + 1)]


def _byte_level_alphabet() -> dict[str, int]:
    """Printable Latin-1 bytes stand for themselves. The rest are numbered from U+0100."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    others = (byte for byte in range(0x100) if byte not in printable)
    return {chr(byte): byte for byte in printable} | {
        chr(0x100 + number): byte for number, byte in enumerate(others)
    }


_BYTE_OF = _byte_level_alphabet()
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def _from_byte_level(name: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, name))
    except KeyError:
        return _UNKNOWN


def _from_sentencepiece(name: str) -> bytes:
    match = _FALLBACK_BYTE.fullmatch(name)
    return bytes.fromhex(match[1]) if match else name.replace("▁", " ").encode()
