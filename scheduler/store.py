"""What the scheduler needs of the place where its state outlasts a restart."""

from collections.abc import Iterable, Mapping
from typing import Protocol


class Store(Protocol):
    error: str | None
    """Why changes cannot be saved. They wait, and nothing is lent meanwhile."""

    def load(self, table: str) -> dict[str, bytes]: ...

    def save(self, table: str, rows: Mapping[str, bytes]) -> None: ...

    def delete(self, table: str, keys: Iterable[str]) -> None: ...

    def add_usage(self, account: str, day: str, tokens: tuple[int, int, int]) -> None: ...

    def secret(self, name: str) -> str:
        """Made on first use."""

    def flush(self) -> None:
        """Until this is called, changes may be lost."""
