"""Computes a promoted prefix that this engine has no usable copy of, when the detector asks.

vLLM's front end drops the one token of output, as it does for any request that it does not know.
"""

import traceback
from queue import Queue
from typing import Any

from vllm.v1.core.sched.interface import PauseState
from vllm.v1.engine import EngineCoreRequestType
from vllm.v1.request import Request

from serving_hooks.hook import Hook, Seed
from serving_hooks.vllm.requests import lookahead_of, prefill_request


class Seeder:
    def __init__(self, scheduler: Any, hook: Hook) -> None:
        self._scheduler, self._hook = scheduler, hook
        self._requests: list[Request] = []
        self._was_woken = False
        # Data-parallel ranks that step together must start together, so a seed waits for that.
        is_alone = scheduler.parallel_config.data_parallel_size == 1
        self._engine_inputs = _find_engine_inputs() if is_alone else None
        hook.on_seed = self._wake

    @property
    def has_work(self) -> bool:
        return self._was_woken and self._scheduler.pause_state == PauseState.UNPAUSED

    def step(self, load: float) -> None:
        """Steps the hook, and queues the seeds that it then has."""
        scheduler = self._scheduler
        is_running = scheduler.pause_state == PauseState.UNPAUSED
        # Cleared first, so that a seed that arrives during the step wakes the engine again.
        if is_running:
            self._was_woken = False
        self._hook.step(load)
        while is_running and (seed := self._hook.take_seed()):
            if self._can_run(seed):
                request = prefill_request(scheduler, seed.token_ids, seed.cache_salt)
                scheduler.add_request(request)
                self._requests.append(request)

    def mark_boundaries(self) -> None:
        """Or vLLM takes a seed's Mamba state for a conversation's old turn, and evicts it first."""
        self._requests = [request for request in self._requests if not request.is_finished()]
        for request in self._requests:
            end = request.num_prompt_tokens - 1 - lookahead_of(self._scheduler)
            request.shared_prefix_boundary = end

    def _can_run(self, seed: Seed) -> bool:
        """A worker that fails on a request stops the engine, as on an adapter that has gone."""
        model = self._scheduler.vllm_config.model_config
        return (
            not seed.adapter
            and model.runner_type == "generate"
            and len(seed.token_ids) < self._scheduler.max_model_len
            and max(seed.token_ids) < model.get_vocab_size()
        )

    def _wake(self) -> None:
        """Runs on the link's thread."""
        if self._engine_inputs is not None:
            self._was_woken = True
            self._engine_inputs.put_nowait((EngineCoreRequestType.WAKEUP, None))


def _find_engine_inputs() -> Queue[Any] | None:
    """The queue on which an idle engine blocks.

    vLLM hands its scheduler no reference to the engine, which is among the callers at start.
    """
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    queues = (getattr(caller, "input_queue", None) for caller in callers)
    return next((queue for queue in queues if isinstance(queue, Queue)), None)
