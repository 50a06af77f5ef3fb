"""The hook as a scheduler uses it: lookups that repeat, one record each, and no error let out."""

import logging
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from serving_hooks.blocks import Key
from serving_hooks.hook import Hook, Lookup, Prompt

logger = logging.getLogger(__name__)

Request = TypeVar("Request")


@dataclass(slots=True)
class _Visit:
    prompt: Prompt
    lookup: Lookup
    is_recorded: bool = False


class Borrower(Generic[Request]):
    """A request is looked up again after each failed allocation and each preemption."""

    def __init__(
        self,
        hook: Hook,
        describe: Callable[[Request], Prompt],
        is_resident: Callable[[Key], object],
    ) -> None:
        self.hook = hook
        self._describe = describe
        self._is_resident = is_resident
        # Weak, so that no way for a request to end can leave its prompt here.
        self._visits: WeakKeyDictionary[Request, _Visit] = WeakKeyDictionary()
        self._logged_faults: set[str] = set()

    def step(self, load: float) -> None:
        try:
            self.hook.step(load)
        except Exception as error:
            self.count_fault(error)

    def look_up(self, request: Request) -> Sequence[Key] | None:
        """The keys to read in place of the request's own, or None if nothing is borrowed."""
        try:
            if (visit := self._visits.get(request)) is None:
                visit = self._visits[request] = _Visit(self._describe(request), Lookup())
            visit.lookup = self.hook.look_up(visit.prompt, self._is_resident)
        except Exception as error:
            self.give_up(request, error)
            return None
        found = visit.lookup.keys
        return [*found, *visit.prompt.keys[len(found) :]] if visit.lookup.borrowed else None

    def admit(self, request: Request, num_cached_tokens: int) -> None:
        """The request now runs, on this many tokens of its last lookup."""
        visit = self._visits.get(request)
        if visit is None or visit.is_recorded:
            return
        visit.is_recorded = True
        try:
            num_cached_blocks = num_cached_tokens // self.hook.model.block_size
            self.hook.record(visit.prompt, visit.lookup, num_cached_blocks)
        except Exception as error:
            self.count_fault(error)

    def give_up(self, request: Request, error: Exception) -> None:
        """The request is served from its own blocks."""
        if visit := self._visits.get(request):
            visit.lookup = Lookup()
        self.count_fault(error)

    def count_fault(self, error: Exception) -> None:
        self.hook.counters["faults"] += 1
        if (fault := describe_fault(error)) not in self._logged_faults:
            self._logged_faults.add(fault)
            logger.warning("SafeKV fault: %s. Requests that meet it use their own blocks.", fault)


def describe_fault(error: Exception) -> str:
    """The type and the place alone: the text of an error may quote a prompt."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"
