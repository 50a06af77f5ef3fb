"""The lock that gives a state folder to one detector, and tells commands where that listens."""

import fcntl
import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

logger = logging.getLogger(__name__)

_FILE_NAME = "detector.json"


class Holder(msgspec.Struct, frozen=True):
    """The detector that ran last on a state folder."""

    link: str
    admin: str
    admin_token: str
    """Empty unless the detector generated it."""
    pid: int
    started_at: float

    @property
    def is_running(self) -> bool:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            is_alive = process.status() != psutil.STATUS_ZOMBIE
            return is_alive and process.create_time() == self.started_at
        return False


class StateLock:
    """Held until it is closed, or its process ends. Raises `OSError` with the cause."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = os.open(folder / _FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise OSError(f"cannot use the state folder {folder}: {error.strerror}") from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise OSError(
                f"another detector runs with its state in {folder}. Stop it, or give this one its"
                " own `state_dir`"
            ) from None

    def announce(self, link: str, admin: str, admin_token: str) -> None:
        holder = Holder(link, admin, admin_token, os.getpid(), psutil.Process().create_time())
        try:
            os.ftruncate(self._file, os.pwrite(self._file, msgspec.json.encode(holder), 0))
        except OSError as error:
            logger.warning("Commands will need --admin", extra={"cause": error.strerror})

    def close(self) -> None:
        os.close(self._file)


def last_holder(folder: Path) -> Holder | None:
    """It only reads, so it works on a full disk."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / _FILE_NAME).read_bytes(), type=Holder)
    return None
