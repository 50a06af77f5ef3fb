"""Between text and tokens."""

from collections.abc import Sequence
from typing import Any

import jinja2

from safekv.embedded.protocol import ApiError, Message

_MAX_TOKENS_HELD = 16
_BROKEN = "\N{REPLACEMENT CHARACTER}"


class Codec:
    def __init__(self, tokenizer: Any, max_context_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._max_context_tokens = max_context_tokens
        self._max_characters = max_context_tokens * max(map(len, tokenizer.get_vocab()))
        # SentencePiece drops the space before a first word, so no token is decoded as the first.
        self._lead = tokenizer.encode("a", add_special_tokens=False)
        self._lead_length = len(tokenizer.decode(self._lead))

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        if len(text) > self._max_characters:
            raise ApiError.too_long(self._max_context_tokens)
        return list(
            self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)
        )

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        if not self._tokenizer.chat_template:
            raise ApiError("This model has no chat template. Use /v1/completions.")
        turns = [message.for_template() for message in messages]
        try:
            text = self._tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=False
            )
        except jinja2.TemplateError:
            # A template's own complaint may quote a message.
            raise ApiError(
                "The model's chat template refuses these messages. Check their roles and order.",
                param="messages",
            ) from None
        return self.encode(text, add_special_tokens=False)

    def decode(self, token_ids: list[int], *, skip_special_tokens: bool = False) -> str:
        text: str = self._tokenizer.decode(
            self._lead + token_ids,
            skip_special_tokens=skip_special_tokens,
            clean_up_tokenization_spaces=False,
        )
        return text[self._lead_length :]


class TextStream:
    """Holds back half a character, and whatever may turn out to begin a stop string."""

    def __init__(self, codec: Codec, stops: Sequence[str]) -> None:
        self.has_stopped = False
        self._codec = codec
        self._stops = stops
        self._token_ids: list[int] = []
        self._text = ""

    def add(self, token_id: int, *, is_last: bool) -> str:
        """Returns the text that can be sent now."""
        self._token_ids.append(token_id)
        piece = self._codec.decode(self._token_ids, skip_special_tokens=True)
        may_check_in = len(self._token_ids) < _MAX_TOKENS_HELD
        if piece.endswith(_BROKEN) and may_check_in and not is_last:
            return ""
        self._token_ids.clear()
        text = self._text + piece

        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped = True
            return text[: min(found)]
        open_ends = (
            n for n in range(len(text)) if any(s.startswith(text[n:]) for s in self._stops)
        )
        cut = len(text) if is_last else next(open_ends, len(text))
        self._text = text[cut:]
        return text[:cut]
