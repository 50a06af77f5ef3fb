"""Keeps an error in the hook from reaching the engine."""

import logging
import traceback
from collections import Counter
from types import TracebackType

logger = logging.getLogger(__name__)


class FaultGuard:
    """A context in which an exception is counted, logged once, and goes no further."""

    def __init__(self, counters: Counter[str]) -> None:
        self._counters = counters
        self._logged: set[str] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        self._counters["hook_faults"] += 1
        if (fault := describe_fault(error)) not in self._logged:
            self._logged.add(fault)
            logger.warning("SafeKV fault: %s. Requests that meet it use their own blocks.", fault)
        return True


def describe_fault(error: Exception) -> str:
    """The type and the place alone: the text of an error may quote a prompt."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"
