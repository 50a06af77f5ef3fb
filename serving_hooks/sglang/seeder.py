"""Runs seeds as requests of SGLang's scheduler, and keeps them out of an operator's way.

SGLang's front end knows nothing of seeds. It sends a flush or a weight update once its own requests
have ended, and the scheduler would refuse that while a seed runs. So the message waits for it.
"""

from array import array
from hashlib import sha256
from itertools import count
from typing import Any

from sglang.srt.managers import io_struct as messages
from sglang.srt.runtime_context import get_parallel
from sglang.srt.sampling.sampling_params import SamplingParams

from serving_hooks.hook import Seed
from serving_hooks.scope import SEED_SALT
from serving_hooks.sglang import support
from serving_hooks.sglang.cache import SharingCache

_CHANGE_WEIGHTS = (
    messages.BeginWeightUpdateReqInput,
    messages.UpdateWeightFromDiskReqInput,
    messages.UpdateWeightsFromIPCReqInput,
)
"""The other ways to change weights work only after the first of these."""
_NEED_IDLE = (
    *_CHANGE_WEIGHTS,
    messages.CheckpointReqInput,
    messages.FlushCacheReqInput,
    messages.ReleaseMemoryOccupationReqInput,
)


class Seeder:
    """All that it reads is the same on every rank, so all run a seed in the same pass."""

    def __init__(self, cache: SharingCache) -> None:
        self._cache = cache
        # No client can guess these, and they say nothing of the secret in a log.
        self._ids = (sha256(f"{cache.secret}{n}".encode()).hexdigest()[:32] for n in count())
        self._last_id: str | None = None
        self._held: list[Any] = []

    def revise_inputs(self, scheduler: Any, inputs: list[Any]) -> list[Any]:
        """What the scheduler is to take in this pass, in place of what it has received."""
        cache, is_paused = self._cache, scheduler.pause_state.paused
        is_seeding = self._is_seeding(scheduler)
        if cache.running_seed and not is_seeding:
            # It was aborted, or the queue was full.
            cache.hook.finish_seed(cache.running_seed[1], None)
            cache.running_seed = None
        inputs, self._held = [*self._held, *inputs], []
        # Replicas with data-parallel attention step together, so one cannot wait by itself.
        if is_seeding and not is_paused and not get_parallel().attn_dp_enabled:
            self._held = [one for one in inputs if isinstance(one, _NEED_IDLE)]
            return [one for one in inputs if not isinstance(one, _NEED_IDLE)]
        if any(isinstance(one, _CHANGE_WEIGHTS) for one in inputs):
            cache.note_weight_update()
        weights = scheduler.weight_updater
        is_unready = is_paused or weights.offload_tags or weights._session
        if is_seeding or is_unready or any(isinstance(one, _NEED_IDLE) for one in inputs):
            return inputs
        if self._can_lend(scheduler) and (seed := cache.hook.take_seed()):
            self._last_id = next(self._ids)
            cache.running_seed = self._last_id, seed
            inputs.append(_request(self._last_id, seed))
        return inputs

    def _can_lend(self, scheduler: Any) -> bool:
        """SGLang does not show a cache its drafter, so the first pass finds this out."""
        cache = self._cache
        if cache.draft_pools is None:
            cache.draft_pools = support.draft_pools(scheduler)
        if cache.draft_pools is None:
            cache.hook.isolated_because = "SGLang cannot lend blocks with this drafter's KV pool"
        return cache.draft_pools is not None

    def _is_seeding(self, scheduler: Any) -> bool:
        """A request keeps the scheduler from being idle for one pass after its end."""
        if self._last_id:
            last_batch = scheduler.last_batch.reqs if scheduler.last_batch else ()
            lists = (*scheduler.request_lists().values(), last_batch)
            if not any(req.rid == self._last_id for reqs in lists for req in reqs):
                self._last_id = None
        return self._last_id is not None


def _request(request_id: str, seed: Seed) -> Any:
    sampling = SamplingParams(max_new_tokens=1, temperature=0)
    sampling.normalize(None)
    return messages.TokenizedGenerateReqInput(
        rid=request_id,
        input_ids=array("q", seed.token_ids),
        cache_salt=SEED_SALT,
        sampling_params=sampling,
        input_text=None,
        input_embeds=None,
        mm_inputs=None,
        token_type_ids=None,
        return_logprob=False,
        logprob_start_len=-1,
        top_logprobs_num=0,
        token_ids_logprob=None,
        stream=False,
    )
