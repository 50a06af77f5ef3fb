"""Turns text into what the network reads: word vectors, and the layout that tokens lose."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tiers.classifier.encoder.base_model import SMALL
from tiers.classifier.encoder.dictionary import Dictionary, Entry
from tiers.classifier.encoder.public_names import PublicNames, read_names

MAX_TOKENS = 320
HINTS = {"shapes": 64, "gaps": 3, "entries": len(Entry)}
"""The columns of `Tokens` that the network embeds, and how many values each has."""
PUBLIC_NAME = 16
"""The shape of a listed name. No mix of characters has this number."""

_LOWER, _UPPER, _DIGIT, _SYMBOL, _SPACE, _NEWLINE = 1, 2, 4, 8, 16, 32
_LENGTH_STEPS = (6, 12, 24)


def _kind(char: str) -> int:
    if char.isspace():
        return _NEWLINE if char == "\n" else _SPACE
    if char.isalnum():
        return _DIGIT if char.isdigit() else _UPPER if char.isupper() else _LOWER
    return _SPACE if char in "\"'`,;()[]{}<>=:|" else _SYMBOL


# Beyond Latin, a character is a word of its own, since Chinese has no spaces.
_KINDS = np.array([*(_kind(chr(code)) for code in range(0x250)), _SPACE], np.int64)


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: NDArray[np.int64]
    shapes: NDArray[np.int64]
    """Of the word around each token: its length, and which kinds of character it mixes."""
    gaps: NDArray[np.int64]
    """1 for a token that starts a line, 2 for one that ends it."""
    entries: NDArray[np.int64]
    """How the dictionary lists the word around each token."""
    spans: NDArray[np.int64]
    """Each token's start and end in the text. Empty for the two that frame it."""
    places: NDArray[np.int64]
    """Each token's number in the text, which it keeps when others are left out."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def hints(self) -> dict[str, NDArray[np.int64]]:
        return {name: getattr(self, name) for name in HINTS}

    def only(self, is_kept: NDArray[np.bool_]) -> "Tokens":
        columns = (self.ids, self.shapes, self.gaps, self.entries, self.spans, self.places)
        return Tokens(*(column[is_kept] for column in columns))


class Reader:
    def __init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(str(SMALL.file("tokenizer.json")))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True
        self._public_names = PublicNames(read_names("people", "things", "places", "demonyms"))
        self.dictionary = Dictionary(self._is_one_token)
        self.vectors = SMALL.word_embeddings()

    def _is_one_token(self, word: str) -> bool:
        return self._tokenizer.token_to_id(f"▁{word}") is not None

    def tokens(self, text: str) -> Tokens:
        recased, entry_at = self.dictionary.read(text)
        encoding = self._tokenizer.encode(recased)
        spans = np.array(encoding.offsets, np.int64)
        codes = np.frombuffer(f"{text} ".encode("utf-32-le"), np.uint32)
        kinds = _KINDS[np.minimum(codes, len(_KINDS) - 1)]

        is_blank = kinds >= _SPACE
        starts_run = np.concatenate(([True], is_blank[1:] != is_blank[:-1]))
        run_starts = np.flatnonzero(starts_run)
        lengths = np.diff(run_starts, append=len(kinds))
        mixes = np.bitwise_or.reduceat(kinds, run_starts) % _SPACE
        run_shapes = np.where(mixes, mixes + 16 * np.digitize(lengths, _LENGTH_STEPS), 0)
        shapes = run_shapes[np.cumsum(starts_run)[spans[:, 0]] - 1]
        for start, end in self._public_names.find(text):
            shapes[(spans[:, 0] < end) & (spans[:, 1] > start)] = PUBLIC_NAME

        lines = np.cumsum(kinds == _NEWLINE)[spans[:, 0]]
        breaks = np.flatnonzero(np.diff(lines) > 0)
        gaps = np.zeros_like(shapes)
        gaps[breaks] = 2
        gaps[breaks + 1] = 1
        entries = entry_at[spans[:, 0]]
        shapes[[0, -1]] = entries[[0, -1]] = 0
        ids = np.array(encoding.ids, np.int64)
        return Tokens(ids, shapes, gaps, entries, spans, np.arange(len(spans)))
