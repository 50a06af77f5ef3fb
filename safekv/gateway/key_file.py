"""The file of key hashes and policies that `safekv keys` writes and each replica reads."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Final, Literal

import msgspec

from safekv.gateway.keys import HASH_PATTERN, hash_key, new_key
from safekv.gateway.names import clean_name
from serving_hooks.scope import Policy

_VERSION: Final = 2


class KeyRecord(msgspec.Struct, forbid_unknown_fields=True):
    tenant: str
    hash: Annotated[str, msgspec.Meta(pattern=rf"^{HASH_PATTERN}\Z")]
    created: str = ""

    def __post_init__(self) -> None:
        self.tenant = clean_name(self.tenant)

    @property
    def id(self) -> str:
        return self.hash.removeprefix("sha256:")[:12]


class KeyFile(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1, 2]
    keys: list[KeyRecord]
    policies: dict[str, str] = {}
    """By tenant, since version 2. A policy outlasts the tenant's keys."""

    def __post_init__(self) -> None:
        if len({record.hash for record in self.keys}) < len(self.keys):
            raise ValueError("one key is listed twice")
        policies = {
            clean_name(tenant): Policy(policy.strip().lower()).value
            for tenant, policy in self.policies.items()
        }
        if len(policies) < len(self.policies):
            raise ValueError("one tenant has two policies")
        self.policies = policies

    def add_key(self, tenant: str) -> tuple[str, KeyRecord]:
        key, now = new_key(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.keys.append(KeyRecord(tenant, hash_key(key), now))
        return key, self.keys[-1]


def read_keys(path: Path | None) -> KeyFile:
    """A missing file has no keys. Any other fault is a ValueError."""
    if path is None:
        return KeyFile(_VERSION, [])
    try:
        # Unlike msgspec, `json` takes a BOM and UTF-16.
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        return msgspec.convert(content, KeyFile, strict=False)
    except FileNotFoundError:
        return KeyFile(_VERSION, [])
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"{path}: not a file of keys: {error}") from None


@contextlib.contextmanager
def editing_keys(path: Path) -> Iterator[KeyFile]:
    """Editors take turns, and a reader sees the old file or the new one."""
    path = path.resolve()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        file = read_keys(path)
        yield file
        file.version = _VERSION
        _replace(path, msgspec.json.format(msgspec.json.encode(file)) + b"\n")
        os.fsync(folder)
    finally:
        os.close(folder)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Of two policies for one tenant, `json` would quietly keep the second."""
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same name twice")
    return members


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
