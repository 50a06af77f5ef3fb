"""Prefixes that the operator lists as public. They are lent with no votes and no lease."""

from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from serving_hooks import wire
from serving_hooks.blocks import Digest, Key, Model, pack_tokens
from serving_hooks.index import Entry
from serving_hooks.templates import Template, TemplateError, read_templates, render
from serving_hooks.wire import MAX_PROMPT_TOKENS, Copy, Grant

_MAX_COPIES = 4


class DeclaredPrefixes:
    """Holds for the base model. Under an adapter a declared prefix is like any other text."""

    def __init__(self, model: Model, prefixes: Iterable[bytes]) -> None:
        self.entries: dict[Digest, Entry] = {}
        self._model = model
        self.replace(prefixes)

    def replace(self, prefixes: Iterable[bytes]) -> None:
        """A block that stays keeps its copies."""
        self.entries = {
            digest: self.entries.get(digest) or (Grant([digest], [], barred=frozenset()), 0)
            for tokens in prefixes
            for digest in self._model.digests("", tokens)
        }

    def offer(self, digest: Digest, creator: str, key: Key) -> None:
        """Lend this copy too, ahead of older ones."""
        copies = self.entries[digest][0].copies
        offered = Copy(creator, [key])
        copies[:] = [offered, *(copy for copy in copies if copy != offered)][:_MAX_COPIES]


class Declarations:
    """Turns the engine's own file, and the detector's list, into tokens."""

    def __init__(
        self, given: Iterable[Sequence[int]] = (), path: str | None = None, tokenizer: Any = None
    ) -> None:
        """Raises `TemplateError` if the file is wrong."""
        self._path = Path(path) if path else None
        self._tokenizer = tokenizer
        self._last: wire.Rendered | None = None
        self.own = self._read() if path else [_prefix("declared", tokens) for tokens in given]

    @property
    def stamp(self) -> str:
        """Changes with the file, and with the date, which some chat templates print."""
        try:
            stat = self._path.stat() if self._path else None
        except OSError:
            stat = None
        return f"{date.today()} {stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns)}"

    def answer(self, order: wire.Render) -> wire.Rendered:
        """If the file has gone wrong, what it last held stays."""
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
        self._last = wire.Rendered(order.boot, order.version, [*self.own, *listed], errors)
        return self._last

    def _read(self) -> list[wire.Prefix]:
        return [self._render(template) for template in read_templates(self._path or Path())]

    def _render(self, template: Template) -> wire.Prefix:
        return _prefix(template.name, render(template, self._tokenizer).token_ids)


def _prefix(name: str, token_ids: Sequence[int]) -> wire.Prefix:
    return wire.Prefix(name, pack_tokens(token_ids[:MAX_PROMPT_TOKENS]))
