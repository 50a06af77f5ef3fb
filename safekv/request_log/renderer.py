"""Makes a request's prompt as vLLM's server does, with the model's tokenizer and chat template."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from configs.yaml_file import read_text
from safekv.errors import UserError
from safekv.pretrained import load_pretrained
from safekv.request_log.request import MEDIA, BadRow, Json, Request

_SURROGATE = re.compile("[\ud800-\udfff]")
# A request could otherwise run a template of its own here, or change what is returned.
NOT_VARIABLES = re.compile(r"chat_template|token\w*|return_\w+|padding|truncation|max_length")


@dataclass(frozen=True, slots=True)
class Rendered:
    text: str
    """The prompt up to its first image, sound or file, from which on nothing is shared."""
    ends_in_media: bool = False


class Renderer:
    """Loads the tokenizer when it is first needed. A request that it refuses raises `BadRow`."""

    def __init__(self, model: str, chat_template: Path | None = None) -> None:
        self.model = model
        self._template = chat_template and read_text(chat_template)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        try:
            tokenizer = load_pretrained(AutoTokenizer, self.model)
        except ValueError as error:
            raise UserError(error) from None
        tokenizer.chat_template = self._template or tokenizer.chat_template
        return tokenizer

    def token_ids(self, request: Request) -> list[int]:
        if isinstance(request.prompt, list):
            return self._known(request.prompt, request)
        return self.encode(self.render(request).text, add_special_tokens=not request.is_chat)

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        ids = self.tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)
        return list(ids)

    def render(self, request: Request) -> Rendered:
        if isinstance(request.prompt, list):
            return Rendered(self.tokenizer.decode(self._known(request.prompt, request)))
        if request.prompt is not None:
            return Rendered(well_formed(request.prompt))
        options = {"add_generation_prompt": True} | {
            name: value
            for name, value in request.template_options.items()
            if not NOT_VARIABLES.fullmatch(name)
        }
        if request.timestamp is not None and "strftime_now" in str(self.tokenizer.chat_template):
            with suppress(BadRow, ValueError):
                time = datetime.fromtimestamp(next(filter(None, request.times() or ()), 0), UTC)
                options["strftime_now"] = time.strftime  # The template printed that day's date.
        # Transformers refuses a chat of no messages, which a file of tools alone would be.
        conversation = self.conversation(request) or [{"role": "user", "content": ""}]
        try:
            text = self._apply(conversation, **{"tools": request.tools} | options)
        except ValueError as error:
            raise BadRow(request.place, error) from None
        text, media, _ = text.partition(MEDIA)
        return Rendered(well_formed(text), bool(media))

    def conversation(self, request: Request) -> list[Json]:
        """The messages as the chat template is given them."""
        messages = request.messages
        if (
            request.api == "anthropic"
            and _has_late_system(messages)
            and not self._takes_late_system
        ):
            text, others = _split_system(messages, "")
            messages = [{"role": "system", "content": [text]}, *others]
        head = []
        if any(m["role"] == "developer" for m in messages) and not self._knows_developer:
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
            if _has_late_system(messages):
                text, messages = _split_system(messages, "\n\n")
                head = [{"role": "system", "content": text}]
        return head + [as_sent(message, as_parts=self._takes_parts) for message in messages]

    def _known(self, token_ids: list[int], request: Request) -> list[int]:
        if not 0 <= min(token_ids) <= max(token_ids) < len(self.tokenizer):
            raise BadRow(request.place, f"a token id is not in the vocabulary of {self.model}")
        return token_ids

    def _apply(self, conversation: list[Json], **options: Any) -> str:
        tokenizer = self.tokenizer
        if not tokenizer.chat_template:
            raise UserError(f"{self.model} has no chat template; give one with --chat-template")
        try:
            return str(tokenizer.apply_chat_template(conversation, tokenize=False, **options))
        except Exception as error:  # A chat template is the model's code, and may raise anything.
            if type(error).__name__ == "TemplateSyntaxError":
                raise UserError(f"the chat template is not valid Jinja: {error}") from None
            cause = str(error) if type(error).__name__ == "TemplateError" else type(error).__name__
            raise ValueError(f"the model's chat template refuses this chat: {cause}") from None

    def _try(self, conversation: list[Json]) -> str:
        try:
            return self._apply(conversation)
        except ValueError:
            return ""

    @cached_property
    def _takes_parts(self) -> bool:
        text = self._try([{"role": "user", "content": [{"type": "text", "text": MEDIA}]}])
        # A template that expects a string prints the list, and its `repr` escapes the mark.
        return MEDIA in text

    @cached_property
    def _takes_late_system(self) -> bool:
        return bool(self._try([{"role": role, "content": "a"} for role in ("system", "user") * 2]))

    @cached_property
    def _knows_developer(self) -> bool:
        return bool(re.search("[\"']developer[\"']", str(self.tokenizer.chat_template)))


def well_formed(text: str) -> str:
    """Half an emoji is valid in JSON, but a tokenizer refuses it."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def as_sent(message: Json, *, as_parts: bool = False) -> Json:
    sent = {key: value for key, value in message.items() if key != "index"}
    if "reasoning" in sent:
        sent["reasoning_content"] = sent["reasoning"]
    texts = message["content"]
    if as_parts and message["role"] != "tool":
        return sent | {"content": [{"type": "text", "text": text} for text in texts]}
    return sent | {"content": "\n".join(filter(None, texts))}


def _has_late_system(messages: list[Json]) -> bool:
    return any(message["role"] == "system" for message in messages[1:])


def _split_system(messages: list[Json], separator: str) -> tuple[str, list[Json]]:
    """The text of all system messages, and the other messages."""
    texts = ("\n".join(m["content"]) for m in messages if m["role"] == "system")
    return separator.join(filter(None, texts)), [m for m in messages if m["role"] != "system"]
