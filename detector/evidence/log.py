"""The writer's side of the audit log. The disk is left to a thread, so callers never wait."""

import logging
import threading
from collections import deque
from itertools import islice

from detector.evidence import chain
from detector.evidence.settings import AuditSettings
from detector.evidence.store import Store

logger = logging.getLogger(__name__)

MAX_WAITING_BYTES = 16 * 2**20
RETRY_SECONDS = 1.0
_BATCH_RECORDS = 256
_CLOSE_SECONDS = 10.0


class AuditLog:
    def __init__(self, settings: AuditSettings) -> None:
        """Keeps nothing if no folder is set. Raises ValueError if the folder cannot be used."""
        self.is_failing = False
        """Whether the last write failed. Records then wait in memory, as far as there is room."""
        self._waiting: deque[bytes] = deque()
        self._num_waiting_bytes = 0
        self._num_lost = 0
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._store: Store | None = None
        if settings.folder is None:
            self._closing.set()
            return
        try:
            self._store = Store(settings.folder, settings)
        except BlockingIOError:
            raise ValueError(f"another detector is writing to {settings.folder}") from None
        except OSError as error:
            raise ValueError(f"{settings.folder}: {error.strerror}") from None
        if not self._store.was_closed:
            self.append("gap", cause="the last run did not close the log")
        self.append("start")
        self._writer = threading.Thread(
            target=self._write_all, args=[self._store], name="safekv-audit", daemon=True
        )
        self._writer.start()

    @property
    def head(self) -> str | None:
        """`SEQ:MAC` of the last record on disk. Saved elsewhere, it shows if the log is cut."""
        return str(self._store.head) if self._store else None

    def append(self, kind: str, /, **fields: object) -> None:
        """Never raises. What cannot be kept becomes a `gap` record."""
        if self._closing.is_set():
            return
        try:
            record = chain.draft(kind, fields)
        except (TypeError, ValueError, RecursionError):
            record = chain.draft("gap", {"cause": "a record could not be encoded", "lost": 1})
        with self._changed:
            if self._num_waiting_bytes >= MAX_WAITING_BYTES:
                self._num_lost += 1
            else:
                self._enqueue(record)

    def close(self) -> None:
        """Writes what is waiting. If that fails, the next run finds no `stop` and marks a gap."""
        with self._changed:
            if self._closing.is_set():
                return
            self._enqueue(chain.draft("stop", {}))
            self._closing.set()
        self._writer.join(_CLOSE_SECONDS)

    def _enqueue(self, *records: bytes) -> None:
        if self._num_lost:
            gap = {"cause": "the disk was full, failing or too slow", "lost": self._num_lost}
            records, self._num_lost = (chain.draft("gap", gap), *records), 0
        self._waiting.extend(records)
        self._num_waiting_bytes += sum(map(len, records))
        self._changed.notify()

    def _write_all(self, store: Store) -> None:
        while batch := self._next_batch():
            is_last_try = self._closing.is_set()
            try:
                store.write(batch)
            except OSError as error:
                if not self.is_failing:
                    logger.error("The audit log cannot be written: %s", error.strerror)
                self.is_failing = True
                if is_last_try:
                    break
                self._closing.wait(RETRY_SECONDS)
                continue
            self.is_failing = False
            with self._changed:
                self._num_waiting_bytes -= sum(len(self._waiting.popleft()) for _ in batch)
                self._enqueue()
        store.close()

    def _next_batch(self) -> list[bytes]:
        """Empty once the log is closed and all is written."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
            return list(islice(self._waiting, _BATCH_RECORDS))
