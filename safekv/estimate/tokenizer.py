"""Requests to tokens and tokens to text: by the model's own files, or by a running engine."""

import re
from abc import ABC, abstractmethod
from hashlib import blake2b
from itertools import pairwise

import numpy as np

from safekv.estimate.tree import Tokens
from safekv.request_log import BadRow, Engine, Renderer, Request

_MAX_KEPT_TOKENS = 2**22
_TOKENS_PER_ENTRY = 64  # What an entry takes besides its tokens.


class Tokenizer(ABC):
    @abstractmethod
    def tokens(self, request: Request) -> Tokens:
        """Raises `BadRow`."""

    @abstractmethod
    def text(self, tokens: Tokens) -> str: ...


class EngineTokenizer(Tokenizer):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def tokens(self, request: Request) -> Tokens:
        token_ids = self._engine.token_ids(request)
        if not 0 <= min(token_ids, default=0) <= max(token_ids, default=0) < 2**32:
            raise BadRow(request.place, "a token id is out of range")
        return np.array(token_ids, np.uint32)

    def text(self, tokens: Tokens) -> str:
        return self._engine.text(tokens.tolist()) if len(tokens) else ""


class LocalTokenizer(Tokenizer):
    """Does not tokenize a whole conversation again for each of its turns.

    A tokenizer splits its input at special tokens before all else. So a text may be cut before
    each of them, and the tokens of a piece be kept for the next prompt that holds it.
    """

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

        is_fast = getattr(renderer.tokenizer, "is_fast", False)
        added = renderer.tokenizer.added_tokens_decoder.values() if is_fast else ()
        names = sorted((token.content for token in added), key=len, reverse=True)
        self._added = re.compile("|".join(map(re.escape, names)) or r"\Z")
        self._cuts = {
            token.content
            for token in added
            if not (token.lstrip or token.single_word or token.normalized)
        }
        self._kept: dict[bytes, Tokens] = {}
        self._num_kept = 0

    def tokens(self, request: Request) -> Tokens:
        if request.is_chat:
            return self.encode_chat(self._renderer.render(request).text)
        return np.array(self._renderer.token_ids(request), np.uint32)

    def text(self, tokens: Tokens) -> str:
        decode = self._renderer.tokenizer.decode
        return str(decode(tokens.tolist(), clean_up_tokenization_spaces=False))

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
