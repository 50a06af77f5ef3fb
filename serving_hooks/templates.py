"""The operator's file of public prefixes: system prompts, tools and templates.

It is read inside engines, so it needs nothing but the standard library and msgspec.
docs/declare.md describes the format.
"""

import codecs
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

import msgspec

MAX_FILE_BYTES = 8 * 2**20
BOUNDARY = "<<private>>"
"""Where the operator wants sharing to end. Without it, sharing ends at the first field."""

_FIELD = re.compile(r"\{\{\s*([^\W\d][\w.-]*)\s*\}\}")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_END = "⟦SafeKV⟧"
# Values that begin in each way that makes a tokenizer join them to the text before.
_FILLINGS = (
    "",
    "a",
    "s",
    "A",
    "0",
    " ",
    " a",
    "\n",
    "\t",
    ".",
    "'s",
    '"',
    "_",
    "é",
    "\u0301",
    "漢",
)


class TemplateError(ValueError):
    """The message says where and why, and quotes no prompt."""


class Tokenizer(Protocol):
    """The part of a Hugging Face tokenizer that is used here."""

    def encode(self, text: str, *, add_special_tokens: bool) -> Any: ...
    def apply_chat_template(self, conversation: Any, **options: Any) -> Any: ...


class Template(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
    text: str | None = None
    system: str | None = None
    messages: list[dict[str, Any]] = []
    tools: list[dict[str, Any]] = []
    chat_template_kwargs: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if (self.text is None) != bool(self.system is not None or self.messages or self.tools):
            raise ValueError("give either `text`, or any of `system`, `messages` and `tools`")
        if any(message.get("role") not in _ROLES for message in self.messages):
            # Most chat templates would print it as it is, and no request would ever match.
            raise ValueError(f"a message's `role` is one of {', '.join(_ROLES)}")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    prefixes: list[Template] = []


@dataclass(frozen=True, slots=True)
class Prefix:
    token_ids: list[int]
    """Public. No field is in them, and none can change them."""
    text: str
    """The template as the model sees it, with its fields and without the marker."""
    boundary: int
    """Where in `text` sharing ends, before that is rounded down to a token."""
    fields_before_marker: list[str]
    """A mistake of the operator's. Sharing ends at the first of them all the same."""


def read_templates(path: Path) -> list[Template]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise ValueError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes")
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise TemplateError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise TemplateError(f"{path}: not valid UTF-8; save the file as UTF-8") from None
    except ValueError as error:
        raise TemplateError(f"{path}: {error}") from None
    return parse_templates(text, path)


def parse_templates(text: str, path: Path) -> list[Template]:
    text = re.sub(r"\r\n?", "\n", text)
    try:
        is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
        content = msgspec.json.decode(text) if is_json else tomllib.loads(text)
        return msgspec.convert(content, _File, strict=False).prefixes
    except RecursionError:
        raise TemplateError(f"{path}: nested too deeply") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise TemplateError(f"{path}: {error}") from None


def render(template: Template, tokenizer: Tokenizer, *, is_request: bool = False) -> Prefix:
    """A request has no fields, and its tools are as the chat template is to get them."""
    tools = template.tools if is_request else list(_as_engines_order_them(template.tools))
    # The order is the model's, not the file's: some chat templates put the tools first.
    marked = _as_text(template, tools, tokenizer)
    before_marker, marker, _ = marked.partition(BOUNDARY)
    if not marker and BOUNDARY.encode() in msgspec.json.encode(template):
        raise TemplateError(f"the model's chat template leaves out {BOUNDARY} in {template.name!r}")
    text = marked.replace(BOUNDARY, "").partition(_END)[0]
    first_field = None if is_request else _FIELD.search(text)
    boundary = min(len(before_marker), first_field.start() if first_field else len(text))
    misplaced = [
        field[1] for field in _FIELD.finditer(text) if marker and field.start() < len(before_marker)
    ]

    head = text[:boundary]
    encode = partial(tokenizer.encode, add_special_tokens=template.text is not None)
    # A field may finish the word before it, and a chat template may trim the space before it. No
    # filling stands for every ending, so the last run of one kind of character is left out whole.
    last_run = next((list(run) for _, run in groupby(reversed(head), _kind_of)), [])
    variants = [head[: len(head) - len(last_run)], *(head + filling for filling in _FILLINGS)]
    token_ids = common_start([encode(variant) for variant in variants])
    return Prefix(token_ids, text, boundary, misplaced)


def _kind_of(character: str) -> tuple[bool, bool]:
    return character.isalnum(), character.isspace()


def _as_text(template: Template, tools: list[dict[str, Any]], tokenizer: Tokenizer) -> str:
    if template.text is not None:
        return template.text
    system = [] if template.system is None else [{"role": "system", "content": template.system}]
    messages = [*system, *template.messages]
    if not messages or messages[-1].get("role") != "user":
        # What follows is the caller's. Some chat templates render nothing without it.
        messages.append({"role": "user", "content": _END})
    if not re.search("[\"']developer[\"']", str(getattr(tokenizer, "chat_template", ""))):
        messages = _without_developer(messages)
    try:
        text = tokenizer.apply_chat_template(
            messages,
            tools=tools or None,
            add_generation_prompt=True,
            tokenize=False,
            **template.chat_template_kwargs,
        )
    except Exception as error:  # A chat template is the model's code, and may raise anything.
        raise TemplateError(
            f"the model's chat template cannot render {template.name!r} ({type(error).__name__}):"
            " check that the model has one, and the messages' roles and order"
        ) from None
    return str(text)


def _without_developer(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For a chat template that lacks the role, vLLM joins those messages to the system prompt."""
    if all(message["role"] != "developer" for message in messages):
        return messages
    system = [message for message in messages if message["role"] in ("system", "developer")]
    texts = [message.get("content") for message in system]
    if not all(isinstance(text, str) for text in texts):
        return messages
    joined = {"role": "system", "content": "\n\n".join(filter(None, texts))}
    return [joined, *(message for message in messages if message not in system)]


def _as_engines_order_them(tools: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """vLLM rebuilds each tool before the chat template prints it, with its keys in this order."""
    for tool in tools:
        function = tool.get("function", tool)
        usual = {key: function.get(key) for key in ("name", "description", "parameters")}
        strict = {"strict": function["strict"]} if "strict" in function else {}
        yield {"type": "function", "function": usual | strict}


def common_start(sequences: Sequence[Sequence[int]]) -> list[int]:
    columns = zip(*sequences, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
