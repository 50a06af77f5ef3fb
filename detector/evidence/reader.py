"""Reads the log back, checking each record against the chain."""

import hmac
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from detector.evidence import chain
from detector.evidence.chain import Head

Record = dict[str, Any]


class Reader:
    """Iterate it once. It yields the records whose signatures hold, and notes what is wrong."""

    def __init__(self, folder: Path, key: bytes, saved_head: Head | None = None) -> None:
        self.head = Head()
        self.faults: list[str] = []
        self._folder = folder
        self._key = key
        self._saved_head = saved_head
        self._first_seq: int | None = None
        self._deleted_before = 1

    def __iter__(self) -> Iterator[Record]:
        paths = chain.files_in(self._folder)
        try:
            for path in paths:
                with path.open("rb") as file:
                    for number, line in enumerate(file, 1):
                        # The writer is in the middle of that line, or was killed there.
                        is_unfinished = path == paths[-1] and not line.endswith(b"\n")
                        if record := self._check(line, f"{path.name}:{number}", is_unfinished):
                            yield record
        except _Unreadable as error:
            self.faults.append(str(error))
            return
        self._check_ends()

    def _check(self, line: bytes, place: str, is_unfinished: bool) -> Record | None:
        try:
            signed, head = chain.unseal(line) or (b"", Head())
            record: Record = msgspec.json.decode(signed + b"}")
        except (ValueError, RecursionError):
            if not is_unfinished:
                self.faults.append(f"{place}: not a record")
            return None

        previous, self.head = self.head, head
        if self._first_seq is None:
            self._first_seq = head.seq
            self._check_header(record, place)
            previous = Head(head.seq - 1, str(record.get("previous", "")))
        if head.seq != previous.seq + 1:
            self.faults.append(
                f"{place}: record {head.seq} follows record {previous.seq},"
                " so records were removed or reordered"
            )
            return None
        if not hmac.compare_digest(head.mac, chain.sign(self._key, previous.mac, signed)):
            self.faults.append(f"{place}: record {head.seq} was edited: its signature is wrong")
            return None

        if record["kind"] == "file":
            self._check_header(record, place)
            self._deleted_before = max(self._deleted_before, record.get("deleted_before", 1))
        if self._saved_head and self._saved_head.seq == head.seq and self._saved_head != head:
            self.faults.append(f"{place}: not the saved head, so the log was cut and written on")
        return record

    def _check_header(self, record: Record, place: str) -> None:
        if record.get("kind") != "file":
            return
        if record.get("version") != chain.VERSION:
            raise _Unreadable(f"{place}: this SafeKV reads only version {chain.VERSION} of the log")
        if record.get("key_id") != chain.key_id(self._key):
            raise _Unreadable(f"{place}: signed with another key than detector.audit.key")

    def _check_ends(self) -> None:
        if self._first_seq is None:
            self.faults.append(f"{self._folder} holds no records")
            return
        if self._first_seq > self._deleted_before:
            self.faults.append(f"the records before {self._first_seq} were removed")
        if saved := self._saved_head:
            if saved.seq > self.head.seq:
                self.faults.append(f"the tail was cut: record {saved.seq}, the saved head, is gone")
            elif 0 < saved.seq < self._first_seq:
                self.faults.append("the saved head is older than any record that is kept")


class _Unreadable(Exception):
    """Nothing that follows can be checked."""
