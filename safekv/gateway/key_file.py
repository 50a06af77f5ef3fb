"""The file of key hashes that `safekv keys` writes and each replica reads."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from safekv.gateway.keys import HASH_PATTERN
from safekv.gateway.settings import is_name


class KeyRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tenant: str
    hash: Annotated[str, msgspec.Meta(pattern=rf"^{HASH_PATTERN}\Z")]
    created: str = ""

    def __post_init__(self) -> None:
        if not is_name(self.tenant):
            raise ValueError("a tenant's name has 1 to 256 printable characters")

    @property
    def id(self) -> str:
        return self.hash.removeprefix("sha256:")[:12]


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    keys: list[KeyRecord]


def read_keys(path: Path) -> list[KeyRecord]:
    """A missing file has no keys. Any other fault is a ValueError."""
    try:
        # Unlike msgspec, `json` takes a BOM and UTF-16.
        records = msgspec.convert(json.loads(path.read_bytes()), _File, strict=False).keys
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"{path}: not a file of keys: {error}") from None
    if len({record.hash for record in records}) < len(records):
        raise ValueError(f"{path}: one key is listed twice")
    return records


@contextlib.contextmanager
def editing_keys(path: Path) -> Iterator[list[KeyRecord]]:
    """Change the list. Editors take turns, and a reader sees the old file or the new one."""
    path = path.resolve()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        records = read_keys(path)
        yield records
        _replace(path, msgspec.json.format(msgspec.json.encode(_File(1, records))) + b"\n")
        os.fsync(folder)
    finally:
        os.close(folder)


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.new")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        # The gateway may run as another user, who must still be able to read it.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            old = path.stat()
            draft.chmod(old.st_mode)
            os.chown(draft, old.st_uid, old.st_gid)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
