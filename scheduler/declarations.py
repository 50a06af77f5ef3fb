"""The declared prefixes. The operator's list goes to each engine, and comes back as tokens."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

import msgspec

from scheduler.store import Store
from scheduler.tree import PrefixTree
from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.templates import Template

_TABLE = "declared"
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


class Declarations:
    def __init__(self, store: Store, tree: PrefixTree) -> None:
        self._store = store
        self._tree = tree
        rows = store.load(_TABLE).items()
        self.added = {name: msgspec.json.decode(row, type=Template) for name, row in rows}
        """By `safekv declare`."""
        self.from_file: Sequence[Template] = ()
        self._changed()

    @property
    def names(self) -> list[str]:
        return [template.name for template in self.templates]

    def add(self, template: Template) -> None:
        """It replaces any that `add` gave the same name."""
        self.added[template.name] = template
        self._store.save(_TABLE, {template.name: msgspec.json.encode(template)})
        self._changed()

    def remove(self, name: str) -> None:
        del self.added[name]
        self._store.delete(_TABLE, [name])
        self._changed()

    def switch_file(self, templates: Sequence[Template]) -> None:
        self.from_file = templates
        self._changed()

    def version_for(self, hello: wire.Hello) -> str:
        """Changes with the list, with the engine's own file and with its date."""
        return f"{self._version} {hello.declared_stamp}"[:128]

    def from_engine(self, model: Model, rendered: wire.Rendered) -> list[Declared]:
        """An engine's rendered prefixes, in the order of their claims on its reserve."""
        tree, ranks = self._tree, rank_names([prefix.name for prefix in rendered.prefixes])
        return [
            Declared(
                one.name,
                model,
                one.tokens,
                tree.ids_of(model, one.tokens),
                tree.id_of(msgspec.msgpack.encode((model.name, one.name))),
            )
            for one in sorted(rendered.prefixes, key=lambda prefix: ranks[prefix.name])
        ]

    def _changed(self) -> None:
        self.templates = [*self.from_file, *self.added.values()]
        self._version = sha256(msgspec.json.encode(self.templates)).hexdigest()[:16]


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
