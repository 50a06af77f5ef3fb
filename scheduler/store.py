"""What the scheduler needs of the place where its state outlasts a restart."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Protocol


class Store(Protocol):
    """Writes only queue a change, and the scheduler reads only at its start."""

    error: str | None
    """Why changes cannot be saved. They wait, and nothing is lent meanwhile."""

    def load(self, table: str) -> dict[str, bytes]: ...

    def save(self, table: str, rows: Mapping[str, bytes]) -> None: ...

    def delete(self, table: str, keys: Iterable[str]) -> None: ...

    def add_usage(self, account: str, day: str, model: str, tokens: tuple[int, ...]) -> None: ...

    def secret(self, name: str) -> str:
        """Made on first use."""


class MemoryStore:
    """A store that lasts as long as the process, and keeps no usage."""

    error: str | None = None

    def __init__(self) -> None:
        self._tables: defaultdict[str, dict[str, bytes]] = defaultdict(dict)

    def load(self, table: str) -> dict[str, bytes]:
        return dict(self._tables[table])

    def save(self, table: str, rows: Mapping[str, bytes]) -> None:
        self._tables[table].update(rows)

    def delete(self, table: str, keys: Iterable[str]) -> None:
        for key in keys:
            self._tables[table].pop(key, None)

    def add_usage(self, account: str, day: str, model: str, tokens: tuple[int, ...]) -> None:
        pass

    def secret(self, name: str) -> str:
        return self._tables["secrets"].setdefault(name, secrets.token_bytes()).hex()
