"""The detector's state on disk: one SQLite file, with keyed hashes and no tenant's text."""

import logging
import secrets
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

logger = logging.getLogger(__name__)

VERSION = 1
FILE_NAME = "state.sqlite"
USAGE_COLUMNS = ("prompt_tokens", "own_tokens", "borrowed_tokens")
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS entries (
        kind TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (kind, key)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS usage (
        account TEXT, day TEXT, kind TEXT, tokens INTEGER NOT NULL,
        PRIMARY KEY (account, day, kind)) WITHOUT ROWID;
    PRAGMA user_version = {VERSION};
"""
_BUSY_SECONDS = 2


class StoreError(Exception):
    """The message names the file and the cause."""


class SqliteStore:
    """Each flush is one transaction on a new connection, so a file that has gone is noticed."""

    def __init__(self, folder: Path) -> None:
        """Raises `StoreError`, as do `load`, `secret` and `usage`."""
        self.path = folder / FILE_NAME
        self.error: str | None = None
        self._changes: dict[tuple[str, str], bytes | None] = {}
        self._usage: Counter[tuple[str, str, str]] = Counter()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        except OSError as error:
            raise self.failure(error.strerror) from None
        with self._transaction() as database:
            ((version,),) = database.execute("PRAGMA user_version")
            if version > VERSION:
                raise self.failure(f"a newer SafeKV wrote it, in version {version} of the format")
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise self.failure("it is damaged")
            database.executescript(_SCHEMA)

    def load(self, table: str) -> dict[str, bytes]:
        with self._transaction() as database:
            return dict(database.execute("SELECT key, value FROM entries WHERE kind = ?", [table]))

    def save(self, table: str, rows: Mapping[str, bytes]) -> None:
        self._changes.update({(table, key): value for key, value in rows.items()})

    def delete(self, table: str, keys: Iterable[str]) -> None:
        self._changes.update({(table, key): None for key in keys})

    def add_usage(self, account: str, day: str, tokens: tuple[int, int, int]) -> None:
        for kind, count in zip(USAGE_COLUMNS, tokens, strict=True):
            self._usage[account, day, kind] += count

    def usage(self) -> list[dict[str, object]]:
        self.flush()
        rows: dict[tuple[str, str], dict[str, object]] = {}
        with self._transaction() as database:
            for account, day, kind, tokens in database.execute("SELECT * FROM usage ORDER BY day"):
                rows.setdefault((account, day), {"account": account, "day": day})[kind] = tokens
        return list(rows.values())

    def secret(self, name: str) -> str:
        with self._transaction() as database:
            row = ("secrets", name, secrets.token_hex().encode())
            database.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", row)
        return self.load("secrets")[name].decode()

    def flush(self) -> None:
        if not (self._changes or self._usage):
            return
        changes = self._changes.items()
        try:
            with self._transaction() as database:
                gone = (key for key, value in changes if value is None)
                database.executemany("DELETE FROM entries WHERE kind = ? AND key = ?", gone)
                new = ((*key, value) for key, value in changes if value is not None)
                database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", new)
                database.executemany(
                    "INSERT INTO usage VALUES (?, ?, ?, ?)"
                    " ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens",
                    ((*key, count) for key, count in self._usage.items()),
                )
        except StoreError as error:
            if str(error) != self.error:
                logger.error(
                    "Nothing is lent until state can be saved", extra={"cause": str(error)}
                )
            self.error = str(error)
        else:
            self.error, self._changes, self._usage = None, {}, Counter()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, _BUSY_SECONDS, uri=True)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise self.failure(str(error)) from None

    def failure(self, cause: str | None) -> StoreError:
        return StoreError(
            f"cannot use the state in {self.path}: {cause}. It holds the demotions, so repair or"
            " restore it, or set `state_dir` to another folder"
        )
