"""The names that the operator gives to prefixes. A name is tied to blocks, not to a row."""

from collections.abc import Iterable

import msgspec

from scheduler.store import Store

_TABLE = "prefix names"


class PrefixName(msgspec.Struct, frozen=True):
    serial: int
    text: str
    blocks: list[str]
    """The id of each block that its row had, so that it is found however the row splits."""


class PrefixNames:
    def __init__(self, store: Store) -> None:
        self._store = store
        names = (msgspec.json.decode(row, type=PrefixName) for row in store.load(_TABLE).values())
        self._names = {name.serial: name for name in sorted(names, key=lambda one: one.serial)}
        self._index()

    def add(self, text: str, blocks: Iterable[str]) -> None:
        name = PrefixName(max(self._names, default=0) + 1, text, list(blocks))
        self._names[name.serial] = name
        self._store.save(_TABLE, {str(name.serial): msgspec.json.encode(name)})
        self._index()

    def remove(self, name: PrefixName) -> None:
        del self._names[name.serial]
        self._store.delete(_TABLE, [str(name.serial)])
        self._index()

    def _index(self) -> None:
        """Where two names have a block in common, the later one has it."""
        self.by_block = {block: name for name in self._names.values() for block in name.blocks}
