"""Where a block's KV lies: device memory, host memory or disk. The tree holds only handles."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

_FOLDER_PREFIX = "safekv-kv-"


class BlockStore:
    """In memory, where the handle is the KV itself. All blocks have one size."""

    def __init__(
        self, max_bytes: int, block_bytes: int, place: Callable[[Any], Any] = lambda kv: kv
    ) -> None:
        self.max_blocks = max_bytes // block_bytes
        self.num_blocks = 0
        self._block_bytes = block_bytes
        self._place = place

    @property
    def num_bytes(self) -> int:
        return self.num_blocks * self._block_bytes

    def put(self, kv: Any) -> Any:
        """Returns a handle. Raises OSError if the block cannot be stored."""
        handle = self._place(kv)
        self.num_blocks += 1
        return handle

    def get(self, handle: Any) -> Any:
        """Raises OSError if the block is lost."""
        return handle

    def discard(self, handle: Any) -> None:
        self.num_blocks -= 1

    def close(self) -> None:
        """Give back whatever would outlive the process."""


class DiskStore(BlockStore):
    """One numbered file for each block, in a folder that lasts as long as the engine.

    Checksums stay in memory, so a file swapped for another block's fails like a damaged one.
    """

    def __init__(
        self,
        max_bytes: int,
        block_bytes: int,
        parent: Path,
        to_bytes: Callable[[Any], bytes],
        from_bytes: Callable[[bytes], Any],
    ) -> None:
        super().__init__(max_bytes, block_bytes, self._write)
        self._to_bytes, self._from_bytes = to_bytes, from_bytes
        self._numbers = count()
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The lock on the parent keeps another engine from sweeping a folder not yet locked.
        parent_lock = _lock(parent, fcntl.LOCK_EX)
        try:
            _sweep(parent)
            self.folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir=parent))
            self._folder_lock = _lock(self.folder, fcntl.LOCK_EX)
        finally:
            os.close(parent_lock)

    def get(self, handle: tuple[str, bytes]) -> Any:
        name, checksum = handle
        with open(name, "rb", opener=self._open) as file:
            raw = file.read(self._block_bytes + 1)
        if sha256(raw).digest() != checksum:
            raise OSError("a file does not match its checksum")
        return self._from_bytes(raw)

    def discard(self, handle: tuple[str, bytes]) -> None:
        super().discard(handle)
        self._delete(handle[0])

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._folder_lock)

    def _write(self, kv: Any) -> tuple[str, bytes]:
        name, raw = str(next(self._numbers)), self._to_bytes(kv)
        try:
            with open(name, "xb", opener=self._open) as file:
                file.write(raw)
        except OSError:
            self._delete(name)
            raise
        return name, sha256(raw).digest()

    def _open(self, name: str, flags: int) -> int:
        # By descriptor: if a cleaner removes the folder, someone else could make one of its name.
        return os.open(name, flags, 0o600, dir_fd=self._folder_lock)

    def _delete(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(name, dir_fd=self._folder_lock)


def _lock(folder: Path, operation: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sweep(parent: Path) -> None:
    """Remove what killed engines left. A running engine holds the lock on its folder."""
    for folder in parent.glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError):
            os.close(_lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
            shutil.rmtree(folder)
