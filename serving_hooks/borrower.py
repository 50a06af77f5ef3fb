"""The hook as every engine uses it: lookups that repeat, one record each, and no error let out."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from types import TracebackType

from serving_hooks.blocks import Digest, Key
from serving_hooks.hook import Hook, Lookup, Prompt

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class RequestState:
    """A request is looked up again after each failed allocation and each preemption."""

    prompt: Prompt
    lookup: Lookup = field(default_factory=Lookup)
    """The latest."""
    is_recorded: bool = False


class FaultGuard:
    """A context in which an exception is counted, logged once, and goes no further."""

    def __init__(self, hook: Hook) -> None:
        self._counters = hook.counters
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


class Borrower:
    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.guard = FaultGuard(hook)
        """For whatever else an engine does on the hook's behalf."""

    def step(self, load: float) -> None:
        with self.guard:
            self.hook.step(load)

    def look_up(self, request: RequestState, is_resident: Callable[[Key], object]) -> Lookup:
        """After a fault, the request's own resident blocks alone."""
        with self.guard:
            request.lookup = self.hook.look_up(request.prompt, is_resident)
            return request.lookup
        request.lookup = Lookup(list(takewhile(is_resident, request.prompt.keys)))
        return request.lookup

    def admit(self, request: RequestState, num_cached_tokens: int) -> None:
        """The request now runs, on this many tokens of its latest lookup. It counts once."""
        if request.is_recorded:
            return
        request.is_recorded = True
        with self.guard:
            num_cached_blocks = num_cached_tokens // self.hook.model.block_size
            self.hook.record(request.prompt, request.lookup, num_cached_blocks)

    def is_lent(self, digest: Digest, key: Key) -> bool:
        with self.guard:
            return self.hook.is_lent(digest, key)
        return False


def describe_fault(error: Exception) -> str:
    """The type and the place alone: the text of an error may quote a prompt."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"
