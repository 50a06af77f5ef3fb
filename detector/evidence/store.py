"""The log's files. A batch of records is on disk whole, or not at all."""

import contextlib
import fcntl
import os
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from detector.evidence import chain
from detector.evidence.chain import Head
from detector.evidence.settings import AuditSettings


class Store:
    def __init__(self, folder: Path, settings: AuditSettings) -> None:
        """Takes up the chain where it ends. Writes nothing, so a full disk does not stop it."""
        self.head = Head()
        self.was_closed = True
        """False if the last writer was killed, so that its last records may be missing."""
        self._folder = folder
        self._settings = settings
        self._key = settings.key_bytes
        self._file: int | None = None
        self._size = 0
        folder.mkdir(mode=0o750, parents=True, exist_ok=True)
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._recover()
        except BaseException:
            os.close(self._lock)
            raise

    def write(self, records: Sequence[bytes]) -> None:
        """Raises OSError with the chain as it was, so that the same records can be tried again."""
        if self._file is None or self._size >= self._settings.max_file_bytes:
            self._begin_file()
        assert self._file is not None
        expired: list[Path] = []
        if self._size == 0:
            expired, first_kept = self._expired()
            header = {
                "version": chain.VERSION,
                "key_id": chain.key_id(self._key),
                "previous": self.head.mac,
                **({"deleted_before": first_kept} if expired else {}),
            }
            records = [chain.draft("file", header), *records]

        head, lines = self.head, []
        for record in records:
            line, head = chain.seal(self._key, head, record)
            lines.append(line)
        self._append(self._file, b"".join(lines))
        self.head = head
        # Only now does the log itself say that they were deleted on purpose.
        for path in expired:
            with contextlib.suppress(OSError):
                path.unlink()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        os.close(self._lock)

    def _append(self, file: int, content: bytes) -> None:
        try:
            num_written = 0
            while num_written < len(content):
                num_written += os.pwrite(file, content[num_written:], self._size + num_written)
            os.fsync(file)
        except OSError:
            os.ftruncate(file, self._size)
            raise
        self._size += len(content)

    def _begin_file(self) -> None:
        path = chain.file_for(self._folder, self.head.seq + 1)
        file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o640)
        if self._file is not None:
            os.close(self._file)
        self._file, self._size = file, os.fstat(file).st_size
        os.fsync(self._lock)

    def _expired(self) -> tuple[list[Path], int]:
        """The oldest files that are past their time, and the first record after them."""
        expired, first_kept = [], 0
        if keep_days := self._settings.keep_days:
            for path, following in pairwise(chain.files_in(self._folder)):
                if time.time() - path.stat().st_mtime < keep_days * 86_400:
                    break
                expired.append(path)
                first_kept = chain.first_seq_of(following)
        return expired, first_kept

    def _recover(self) -> None:
        for path in reversed(chain.files_in(self._folder)):
            lines = path.read_bytes().splitlines(keepends=True)
            if lines and not lines[-1].endswith(b"\n") and not chain.unseal(lines[-1]):
                # A write that was cut short. It was never part of a head.
                self.was_closed = False
                os.truncate(path, path.stat().st_size - len(lines.pop()))
            if not lines:
                continue
            last = next(filter(None, map(chain.unseal, reversed(lines))), None)
            if last is None:
                raise ValueError(f"{path} is not an audit log; move it away")
            if f'"key_id":"{chain.key_id(self._key)}"'.encode() not in lines[0]:
                raise ValueError(
                    f"{path} was signed with another key; a new key needs a new folder"
                )
            signed, self.head = last
            self.was_closed &= signed.endswith(b'"kind":"stop"')
            return
