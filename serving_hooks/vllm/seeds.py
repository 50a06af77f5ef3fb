"""Runs the hook's seeds as requests, one at a time, and pins each as it ends.

vLLM's front end drops the one token of output, as it does for any request that it does not know.
"""

import traceback
from queue import Queue
from typing import Any

from vllm.v1.core.sched.interface import PauseState
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreRequestType
from vllm.v1.request import Request, RequestStatus

from serving_hooks.hook import Hook, Seed
from serving_hooks.scope import SEED_SALT
from serving_hooks.vllm.pinned import PinnedBlocks
from serving_hooks.vllm.requests import prefill_request


class Seeder:
    def __init__(self, scheduler: Any, hook: Hook, pinned: PinnedBlocks) -> None:
        self._scheduler, self._hook, self.pinned = scheduler, hook, pinned
        self._seed: Seed | None = None
        self._request: Request | None = None
        """None while a seed that was aborted, as by a pause, waits to run again."""
        self._num_new_tokens = 0
        self.is_lockstep = scheduler.parallel_config.data_parallel_size > 1
        """Such ranks step together, and one that ran a seed while its peers slept would hang."""
        self._engine = _find_engine()
        if self._engine and not self.is_lockstep:
            wakeup = (EngineCoreRequestType.WAKEUP, None)
            hook.wake = lambda: self._engine.input_queue.put_nowait(wakeup)

    @property
    def has_work(self) -> bool:
        """Whether an idle engine should take a step."""
        is_due = self._hook.has_work or self._seed is not None
        return is_due and not self.is_lockstep and self._is_serving()

    def start_next(self) -> None:
        if self._request or not (self._seed or self._hook.has_work) or not self._is_serving():
            return
        if self.is_lockstep and not self._scheduler.has_unfinished_requests():
            return
        if seed := self._seed or self._hook.take_seed():
            self._seed = None
            with self._hook.guard:
                self._start(seed)
            if not self._request:
                self._hook.finish_seed(seed, None)

    def finish(self, request: Request) -> None:
        """Call for any request that has ended, before its blocks are freed."""
        if request.cache_salt != SEED_SALT or not (seed := self._seed):
            return
        self._request = None
        if request.status == RequestStatus.FINISHED_ABORTED:
            return
        self._seed = pin = None
        if request.status != RequestStatus.FINISHED_ERROR:
            with self._hook.guard:
                pin = self.pinned.pin(request, seed.num_blocks)
        self._hook.finish_seed(seed, pin, self._num_new_tokens)

    def release_blocks(self, *, will_preempt: bool) -> None:
        """Hold nothing, as a reset of the cache fails while any block is held."""
        if self._request and self._request in self._scheduler.running and not will_preempt:
            self._scheduler.finish_requests(
                self._request.request_id, RequestStatus.FINISHED_ABORTED
            )
        if not self._request:
            self._seed = None
        self._hook.unpin_all()

    def _start(self, seed: Seed) -> None:
        scheduler, token_ids = self._scheduler, seed.token_ids
        # A worker that fails on a request stops the engine.
        if max(token_ids) < scheduler.vllm_config.model_config.get_vocab_size():
            request = prefill_request(scheduler, token_ids, SEED_SALT)
            num_cached = self.pinned.count_cached(request, seed.num_blocks)
            # vLLM's own method, as SafeKV's takes this salt away.
            Scheduler.add_request(scheduler, request)
            self._seed, self._request = seed, request
            self._num_new_tokens = len(token_ids) - num_cached

    def _is_serving(self) -> bool:
        is_stopping = self._engine and not self._engine.is_running()
        return self._scheduler.pause_state == PauseState.UNPAUSED and not is_stopping


def _find_engine() -> Any:
    """The engine, if it is of the kind that blocks on a queue when idle.

    vLLM hands its scheduler no reference to the engine, which is among the callers at start.
    """
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    engines = (one for one in callers if isinstance(getattr(one, "input_queue", None), Queue))
    return next((engine for engine in engines if hasattr(engine, "is_running")), None)
