"""The log's format, version 1: JSON Lines, each signed together with the signature before it.

    {"seq":7,"time":"2026-03-01T09:30:00.000Z","kind":"mode","mode":"off","mac":"9f..."}

`mac` is HMAC-SHA256 of the previous record's `mac`, in hex, and this line up to `,"mac"`. Each file
begins with a record of kind `file`, which repeats that previous `mac`.
"""

import hmac
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

VERSION = 1

_LINE = re.compile(rb'(\{"seq":(\d{1,18}),.*),"mac":"([0-9a-f]{64})"\}\r?\n?')
_HEAD = re.compile(r"(\d{1,18}):([0-9a-f]{64})")


class Head(NamedTuple):
    """A record's place and signature. It vouches for all records up to that one."""

    seq: int = 0
    mac: str = "0" * 64

    def __str__(self) -> str:
        return f"{self.seq}:{self.mac}"

    @classmethod
    def parse(cls, text: str) -> "Head":
        if not (match := _HEAD.fullmatch(text.strip().lower())):
            raise ValueError("a head is a number, a colon and 64 hex digits")
        return cls(int(match[1]), match[2])


def draft(kind: str, fields: Mapping[str, object]) -> bytes:
    """A record that has no place in the chain yet. Bytes are written in hex."""
    if fields.keys() & {"seq", "time", "kind", "mac"}:
        raise ValueError("a field has a reserved name")
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    plain = {name: v.hex() if isinstance(v, bytes) else v for name, v in fields.items()}
    return msgspec.json.encode({"time": now, "kind": kind, **plain})


def seal(key: bytes, previous: Head, record: bytes) -> tuple[bytes, Head]:
    """The line for a draft, and the head that it makes."""
    signed = b'{"seq":%d,%s' % (previous.seq + 1, record[1:-1])
    mac = sign(key, previous.mac, signed)
    return b'%s,"mac":"%s"}\n' % (signed, mac.encode()), Head(previous.seq + 1, mac)


def unseal(line: bytes) -> tuple[bytes, Head] | None:
    """The signed part of a line and the head that it claims, or None if it is no record."""
    match = _LINE.fullmatch(line)
    return (match[1], Head(int(match[2]), match[3].decode())) if match else None


def sign(key: bytes, previous_mac: str, signed: bytes) -> str:
    return hmac.digest(key, previous_mac.encode() + signed, "sha256").hex()


def key_id(key: bytes) -> str:
    """Tells a wrong key from a forged log."""
    return hmac.digest(key, b"key id", "sha256")[:4].hex()


def file_for(folder: Path, first_seq: int) -> Path:
    return folder / f"audit-{first_seq:012}.jsonl"


def first_seq_of(path: Path) -> int:
    return int(path.stem.removeprefix("audit-"))


def files_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(f"audit-{'[0-9]' * 12}.jsonl"))
