"""The values that an operator has allowed on a running detector, beside those in rule files."""

import secrets
import time
from pathlib import Path

import msgspec

from detector.store import read_table
from scheduler.store import Store

MAX_VALUES = 1000
MAX_VALUE_CHARS = 1000
_TABLE = "allowed values"


class Allowed(msgspec.Struct, frozen=True):
    id: str
    """Random. It stands for the value in the audit log, which holds no text."""
    value: str
    by: str
    created_at: float


class AllowedValues:
    def __init__(self, store: Store) -> None:
        self._store = store
        rows = (msgspec.json.decode(row, type=Allowed) for row in store.load(_TABLE).values())
        self.by_id = {one.id: one for one in sorted(rows, key=lambda one: one.created_at)}

    @property
    def values(self) -> list[str]:
        return [one.value for one in self.by_id.values()]

    def find(self, value: str) -> Allowed | None:
        return next((a for a in self.by_id.values() if a.value.lower() == value.lower()), None)

    def add(self, value: str, by: str) -> Allowed:
        one = Allowed(secrets.token_hex(8), value, by, time.time())
        self.by_id[one.id] = one
        self._store.save(_TABLE, {one.id: msgspec.json.encode(one)})
        return one

    def remove(self, allowed_id: str) -> Allowed:
        self._store.delete(_TABLE, [allowed_id])
        return self.by_id.pop(allowed_id)


def stored_values(state_dir: Path) -> list[str]:
    """For a command that runs beside the detector. Raises `StoreError`."""
    rows = read_table(state_dir, _TABLE).values()
    return [msgspec.json.decode(row, type=Allowed).value for row in rows]
