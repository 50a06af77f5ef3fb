"""Tokenizes chats without doing a whole conversation again for each of its turns."""

import re
from hashlib import blake2b
from itertools import pairwise

import numpy as np

from safekv.estimate.tree import Tokens
from safekv.request_log import Renderer

_MAX_KEPT_TOKENS = 2**22
_TOKENS_PER_ENTRY = 64  # What an entry takes besides its tokens.


class Encoder:
    """A tokenizer splits its input at special tokens before all else. So a text may be cut before
    each of them, and the tokens of a piece be kept for the next prompt that holds it."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        added = renderer.tokenizer.added_tokens_decoder.values()
        names = sorted((token.content for token in added), key=len, reverse=True)
        self._added = re.compile("|".join(map(re.escape, names)))
        self._cuts = {
            token.content
            for token in added
            if renderer.tokenizer.is_fast
            and not (token.lstrip or token.single_word or token.normalized)
        }
        self._kept: dict[bytes, Tokens] = {}
        self._num_kept = 0

    def encode_chat(self, text: str) -> Tokens:
        starts = (match.start() for match in self._added.finditer(text) if match[0] in self._cuts)
        pieces = [text[start:end] for start, end in pairwise([0, *starts, len(text)])]
        return np.concatenate(list(map(self._encode, pieces)))

    def _encode(self, piece: str) -> Tokens:
        key = blake2b(piece.encode(), digest_size=16).digest()
        if (tokens := self._kept.get(key)) is None:
            if self._num_kept > _MAX_KEPT_TOKENS:
                self._kept, self._num_kept = {}, 0
            token_ids = self._renderer.encode(piece, add_special_tokens=False)
            tokens = self._kept[key] = np.array(token_ids, np.uint32)
            self._num_kept += len(tokens) + _TOKENS_PER_ENTRY
        return tokens
