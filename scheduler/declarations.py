"""The declared prefixes: what the operator has listed, and the tokens that engines make of it.

Each engine renders the templates itself. A request is tokenized once for each model, and its tokens
go to every engine of that model.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal

import msgspec

from scheduler.store import Store
from scheduler.tree import PrefixTree
from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.templates import Template

_TEMPLATES, _REQUESTS = "declared", "declared requests"
_CAPTURE = re.compile(r"(?P<client>[^@\s]+)@(?P<version>\d\S*)(?P<rest>.*)")


@dataclass(frozen=True, slots=True, repr=False)
class Declared:
    """One declared prefix, as one model sees it."""

    name: str
    model: Model
    tokens: bytes
    ids: bytes
    id: bytes
    """Derived from its name and model, so it stays when the text or the date changes."""


class Tokens(msgspec.Struct, frozen=True):
    """What one model makes of declared requests."""

    tokens: bytes
    made_by: Literal["engine", "template"]
    """The engine's own API, or else the hook with the tokenizer's chat template."""
    error: str = ""
    """Why the latest try at the engine's API failed."""


class Requests(msgspec.Struct, frozen=True):
    """It declares the tokens with which all its bodies begin."""

    name: str
    bodies: list[dict[str, Any]]
    by_model: dict[str, Tokens] = {}
    """The latest tokens, which stand while no engine can be asked."""

    def tokens_for(self, model: Model) -> Tokens | None:
        return self.by_model.get(tokenizer_of(model))


def tokenizer_of(model: Model) -> str:
    """A name for the engines that make the same tokens of a request."""
    return f"{model.name} {model.vocabulary.hex()}"


class Declarations:
    def __init__(self, store: Store, tree: PrefixTree) -> None:
        self._store = store
        self._tree = tree
        self._declared = lru_cache(wire.MAX_SHARED_PREFIXES)(self._new_declared)
        self.added: dict[str, Template | Requests] = {}
        """By `safekv declare`."""
        for name, row in store.load(_TEMPLATES).items():
            self.added[name] = msgspec.json.decode(row, type=Template)
        for name, row in store.load(_REQUESTS).items():
            self.added[name] = msgspec.json.decode(row, type=Requests)
        self.from_file: Sequence[Template] = ()
        self._changed()

    @property
    def names(self) -> list[str]:
        return [*(template.name for template in self.from_file), *self.added]

    @property
    def requests(self) -> list[Requests]:
        return [one for one in self.added.values() if isinstance(one, Requests)]

    def add(self, one: Template | Requests) -> None:
        """It replaces any that `add` gave the same name."""
        if one.name in self.added:
            self.remove(one.name)
        self.added[one.name] = one
        self._save(one)
        self._changed()

    def remove(self, name: str) -> None:
        self._store.delete(_table_of(self.added.pop(name)), [name])
        self._changed()

    def set_tokens(self, requests: Requests, model: Model, tokens: Tokens) -> bool:
        """Returns whether they are new. Those of a replaced declaration are dropped."""
        if self.added.get(requests.name) is not requests or requests.tokens_for(model) == tokens:
            return False
        requests.by_model[tokenizer_of(model)] = tokens
        self._save(requests)
        return True

    def switch_file(self, templates: Sequence[Template]) -> None:
        self.from_file = templates
        self._changed()

    def version_for(self, hello: wire.Hello) -> str:
        """Changes with the list, with the engine's own file and with its date."""
        return f"{self._version} {hello.declared_stamp}"[:128]

    def for_engine(self, model: Model, rendered: wire.Rendered) -> list[Declared]:
        """An engine's prefixes, in the order of their claims on its reserve."""
        prefixes = [(one.name, one.tokens) for one in rendered.prefixes]
        for one in self.requests:
            if (made := one.tokens_for(model)) and made.tokens:
                prefixes.append((one.name, made.tokens))
        ranks = rank_names([name for name, _ in prefixes])
        prefixes.sort(key=lambda prefix: ranks[prefix[0]])
        return [self._declared(name, model, tokens) for name, tokens in prefixes]

    def _new_declared(self, name: str, model: Model, tokens: bytes) -> Declared:
        prefix_id = self._tree.id_of(msgspec.msgpack.encode((model.name, name)))
        return Declared(name, model, tokens, self._tree.ids_of(model, tokens), prefix_id)

    def _save(self, one: Template | Requests) -> None:
        self._store.save(_table_of(one), {one.name: msgspec.json.encode(one)})

    def _changed(self) -> None:
        added = (one for one in self.added.values() if isinstance(one, Template))
        self.templates = [*self.from_file, *added]
        self._version = sha256(msgspec.json.encode(self.templates)).hexdigest()[:16]


def _table_of(one: Template | Requests) -> str:
    return _TEMPLATES if isinstance(one, Template) else _REQUESTS


def rank_names(names: Sequence[str]) -> dict[str, tuple[int, str]]:
    """Those declared by hand come first, then each client's newest capture, then older ones.

    A capture is named `CLIENT@VERSION`, and perhaps more. The name breaks ties, so that a restart
    does not change the order.
    """
    ranks, releases = {name: (0, name) for name in names}, dict[str, list[re.Match[str]]]()
    for capture in filter(None, map(_CAPTURE.fullmatch, ranks)):
        releases.setdefault(capture["client"] + capture["rest"], []).append(capture)
    for captures in releases.values():
        captures.sort(key=lambda one: list(map(int, re.findall(r"\d+", one["version"]))))
        for age, capture in enumerate(reversed(captures), 1):
            ranks[capture.string] = age, capture.string
    return ranks
