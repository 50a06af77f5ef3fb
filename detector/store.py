"""The detector's state on disk: one SQLite file, with keyed hashes and no tenant's text.

SQLite notices a damaged page, but not a damaged value, and a lost demotion would be a leak. So the
file holds a checksum of all its rows, which each transaction keeps current.
"""

import logging
import os
import secrets
import sqlite3
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

import msgspec

from serving_hooks.scope import CHECK_ACCOUNT

logger = logging.getLogger(__name__)

VERSION = 2
FILE_NAME = "state.sqlite"
USAGE_COLUMNS = ("prompt_tokens", "own_tokens", "borrowed_tokens")
_VERSION_1 = (
    """CREATE TABLE entries (
        kind TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (kind, key)) WITHOUT ROWID""",
    "CREATE TABLE usage (account, day, kind, tokens)",
)
_TO_VERSION_2 = (
    "ALTER TABLE usage RENAME TO old",
    """CREATE TABLE usage (account TEXT, day TEXT, model TEXT, kind TEXT, tokens INTEGER NOT NULL,
        PRIMARY KEY (account, day, model, kind)) WITHOUT ROWID""",
    "INSERT INTO usage SELECT account, day, '', kind, tokens FROM old",
    "DROP TABLE old",
    "DELETE FROM entries WHERE kind = 'services'",
    "CREATE TABLE checksum (value TEXT NOT NULL)",
    "PRAGMA user_version = 2",
)
_MODULUS = 2**127 - 1
_BUSY_SECONDS = 2

_Changes = dict[tuple[str, str], bytes | None]
_Usage = Counter[tuple[str, str, str, str]]


class StoreError(Exception):
    """The message names the file and the cause."""


class SqliteStore:
    """Each flush is one transaction on a new connection, so a file that has gone is noticed."""

    def __init__(self, folder: Path) -> None:
        """Make, or migrate and check, the file. Raises `StoreError`, as do all that read it."""
        self.path = folder / FILE_NAME
        self.error: str | None = None
        self._changes: _Changes = {}
        self._usage: _Usage = Counter()
        self._queue_lock, self._write_lock = threading.Lock(), threading.Lock()
        if not self.path.exists():
            self._create()
        with self._transaction() as database:
            ((version,),) = database.execute("PRAGMA user_version")
            if version > VERSION:
                raise self.failure(f"a newer SafeKV wrote it, in version {version} of the format")
            if version < 1 or database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise self.failure("it is empty or damaged")
            if version == 1:
                _migrate(database)
            if database.execute("SELECT * FROM checksum").fetchall() != [(_checksum(database),)]:
                raise self.failure("it is damaged")

    def load(self, table: str) -> dict[str, bytes]:
        with self._transaction() as database:
            return dict(database.execute("SELECT key, value FROM entries WHERE kind = ?", [table]))

    def save(self, table: str, rows: Mapping[str, bytes]) -> None:
        with self._queue_lock:
            self._changes.update({(table, key): value for key, value in rows.items()})

    def delete(self, table: str, keys: Iterable[str]) -> None:
        with self._queue_lock:
            self._changes.update({(table, key): None for key in keys})

    def add_usage(self, account: str, day: str, model: str, tokens: tuple[int, ...]) -> None:
        with self._queue_lock:
            for kind, count in zip(USAGE_COLUMNS, tokens, strict=True):
                self._usage[account, day, model, kind] += count

    def usage(self, since: str = "") -> list[dict[str, object]]:
        """A row for each account, day and model. Version 1 kept no model, so there it is empty."""
        self.flush()
        rows: dict[tuple[str, ...], dict[str, object]] = {}
        with self._transaction() as database:
            # Version 1 counted the gateway's checks too.
            query = "SELECT * FROM usage WHERE day >= ? AND account != ? ORDER BY day"
            for *key, kind, tokens in database.execute(query, [since, CHECK_ACCOUNT]):
                names = dict(zip(("account", "day", "model"), key, strict=True))
                rows.setdefault(tuple(key), names)[kind] = tokens
        return list(rows.values())

    def secret(self, name: str) -> str:
        if name not in self.load("secrets"):
            with self._transaction("IMMEDIATE") as database:
                if _value_of(database, "secrets", name) is None:
                    _write(database, {("secrets", name): secrets.token_hex().encode()}, Counter())
        return self.load("secrets")[name].decode()

    def flush(self) -> None:
        """Write the queued changes. It waits for the disk, so call it off the event loop."""
        with self._write_lock:
            with self._queue_lock:
                changes, usage, self._changes, self._usage = (
                    self._changes,
                    self._usage,
                    {},
                    Counter(),
                )
            if not (changes or usage):
                return
            try:
                with self._transaction("IMMEDIATE") as database:
                    _write(database, changes, usage)
            except StoreError as error:
                if str(error) != self.error:
                    cause = {"cause": str(error)}
                    logger.error("Nothing is lent until state can be saved", extra=cause)
                with self._queue_lock:
                    self.error, self._changes = str(error), changes | self._changes
                    self._usage.update(usage)
            else:
                self.error = None

    def failure(self, cause: str | None) -> StoreError:
        return StoreError(
            f"cannot use the state in {self.path}: {cause}. It holds the demotions and the mode, so"
            " make room for it or restore it from a backup. To start without them, move the file"
            " away, demote again, and run `safekv mode live --adopt`"
        )

    def _create(self) -> None:
        """The file appears whole or not at all, so an empty one is always damage."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent) as draft:
                with closing(sqlite3.connect(draft.name, isolation_level=None)) as database:
                    database.executescript(f"BEGIN; {';'.join(_VERSION_1)}")
                    _migrate(database)
                    database.commit()
                with suppress(FileExistsError):
                    os.link(draft.name, self.path)
        except (OSError, sqlite3.Error) as error:
            raise self.failure(getattr(error, "strerror", str(error))) from None

    @contextmanager
    def _transaction(self, kind: str = "") -> Iterator[sqlite3.Connection]:
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, _BUSY_SECONDS, uri=True)) as database, database:
                database.execute(f"BEGIN {kind}")
                yield database
        except sqlite3.Error as error:
            raise self.failure(str(error)) from None
        except (ValueError, TypeError, MemoryError):
            raise self.failure("it is damaged") from None


def read_table(folder: Path, table: str) -> dict[str, bytes]:
    """For a command beside the detector. It writes nothing, so it never migrates the file."""
    if not (path := folder / FILE_NAME).exists():
        return {}
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            return dict(database.execute("SELECT key, value FROM entries WHERE kind = ?", [table]))
    except sqlite3.Error as error:
        raise StoreError(f"cannot read the state in {path}: {error}") from None


def _migrate(database: sqlite3.Connection) -> None:
    for statement in _TO_VERSION_2:
        database.execute(statement)
    database.execute("INSERT INTO checksum VALUES (?)", [_checksum(database)])


def _write(database: sqlite3.Connection, changes: _Changes, usage: _Usage) -> None:
    ((stored,),) = database.execute("SELECT * FROM checksum")
    total = int(stored)
    for key, value in changes.items():
        if (old := _value_of(database, *key)) is not None:
            database.execute("DELETE FROM entries WHERE kind = ? AND key = ?", key)
            total -= _hash(*key, old)
        if value is not None:
            database.execute("INSERT INTO entries VALUES (?, ?, ?)", (*key, value))
            total += _hash(*key, value)
    database.executemany(
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens",
        ((*key, count) for key, count in usage.items()),
    )
    total += sum(_hash(*key) * count for key, count in usage.items())
    database.execute("UPDATE checksum SET value = ?", [str(total % _MODULUS)])


def _value_of(database: sqlite3.Connection, kind: str, key: str) -> bytes | None:
    row = database.execute("SELECT value FROM entries WHERE kind = ? AND key = ?", [kind, key])
    return next((value for (value,) in row), None)


def _checksum(database: sqlite3.Connection) -> str:
    """A sum over the rows, so that a change needs only the rows that it touches."""
    total = sum(_hash(*row) for row in database.execute("SELECT name, sql FROM sqlite_master"))
    total += sum(_hash(*row) for row in database.execute("SELECT * FROM entries"))
    total += sum(_hash(*key) * count for *key, count in database.execute("SELECT * FROM usage"))
    return str(total % _MODULUS)


def _hash(*values: object) -> int:
    return int.from_bytes(blake2b(msgspec.msgpack.encode(values), digest_size=16).digest())
