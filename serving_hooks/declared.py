"""Turns declared prefixes into tokens, with the engine's own tokenizer and chat template."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from serving_hooks import wire
from serving_hooks.blocks import pack_tokens
from serving_hooks.templates import BOUNDARY, Template, TemplateError, read_templates, render
from serving_hooks.wire import MAX_PROMPT_TOKENS

_EMPTY_CHATS = [
    Template("header", messages=[{"role": role, "content": f"a{BOUNDARY}"}])
    for role in ("system", "user")
]


class Declarations:
    """The prefixes of the engine's own file, and of the detector's list."""

    def __init__(
        self, given: Iterable[Sequence[int]] = (), path: str | None = None, tokenizer: Any = None
    ) -> None:
        """Raises `TemplateError` if the file is wrong."""
        self._path = Path(path) if path else None
        self._tokenizer = tokenizer
        self._last: wire.Rendered | None = None
        self.own = self._read() if path else [_prefix(f"#{n}", one) for n, one in enumerate(given)]

    @property
    def stamp(self) -> str:
        """Changes with the file, and with the date, which some chat templates print."""
        try:
            stat = self._path.stat() if self._path else None
        except OSError:
            stat = None
        return f"{date.today()} {stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns)}"

    def as_shared(self) -> list[wire.Shared]:
        """The list for an engine that has no detector."""
        return [wire.Shared(n.to_bytes(8), True, one.tokens) for n, one in enumerate(self.own)]

    def answer(self, order: wire.Render) -> wire.Rendered:
        """All prefixes as tokens. If the file has gone wrong, what it last held stays."""
        if self._last and self._last.version == order.version:
            return self._last
        listed, errors = [], []
        try:
            self.own = self._read() if self._path else self.own
        except TemplateError as error:
            errors.append(str(error)[:1024])
        for template in order.templates if self._tokenizer else ():
            try:
                listed.append(self._render(template))
            except TemplateError as error:
                errors.append(str(error)[:1024])
        headers = []
        for chat in _EMPTY_CHATS if self._tokenizer else ():
            with suppress(TemplateError):
                headers.append(self._render(chat).tokens)
        self._last = wire.Rendered(order.boot, order.version, [*self.own, *listed], errors, headers)
        return self._last

    def tokenize(self, order: wire.AskTokens) -> wire.Tokenized:
        try:
            if not self._tokenizer:
                raise TemplateError("the hook has no tokenizer")
            token_ids = render(order.request, self._tokenizer, is_request=True).token_ids
        except TemplateError as error:
            return wire.Tokenized(order.boot, order.salt, b"", str(error)[:1024])
        return wire.Tokenized(order.boot, order.salt, pack_tokens(token_ids[:MAX_PROMPT_TOKENS]))

    def _read(self) -> list[wire.Prefix]:
        return [self._render(template) for template in read_templates(self._path or Path())]

    def _render(self, template: Template) -> wire.Prefix:
        return _prefix(template.name, render(template, self._tokenizer).token_ids)


def _prefix(name: str, token_ids: Sequence[int]) -> wire.Prefix:
    return wire.Prefix(name, pack_tokens(token_ids[:MAX_PROMPT_TOKENS]))
