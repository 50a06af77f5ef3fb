"""All that touches vLLM's internals.

A request keeps its own salted hashes, and vLLM stores under those alone. Only the list of hashes
that one lookup reads is replaced, so vLLM counts references to a lent block as to any other.
"""

import copy
import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import vllm
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from serving_hooks.blocks import Key, Model
from serving_hooks.borrower import Borrower, RequestState, describe_fault
from serving_hooks.hook import Hook, Lookup, Prompt
from serving_hooks.scope import Scope, single_use_salt
from serving_hooks.settings import HookSettings
from serving_hooks.templates import TemplateError
from serving_hooks.vllm import self_check, support

logger = logging.getLogger(__name__)


class _BorrowingScheduler(Scheduler):  # type: ignore[misc]
    """Keeps tenants apart, and shares once `borrow_through` has given it a hook."""

    borrower: Borrower | None = None

    def borrow_through(self, hook: Hook) -> None:
        self._lent_keys: Sequence[Key] | None = None
        self._looked_up: dict[Request, int] = {}
        coordinator, pool = self.kv_cache_manager.coordinator, self.kv_cache_manager.block_pool
        find_hit = coordinator.find_longest_cache_hit
        group_suffix = kv_cache_utils.make_block_hash_with_group_id(b"", 0)

        def find_lent_hit(block_hashes: Any, *args: Any, **kwargs: Any) -> Any:
            return find_hit(self._lent_keys or block_hashes, *args, **kwargs)

        def is_resident(key: Key) -> object:
            # The test that `get_cached_block` makes, four calls sooner.
            # A cache reset replaces the map.
            return key + group_suffix in pool.cached_block_hash_to_block._cache

        coordinator.find_longest_cache_hit = find_lent_hit
        self._is_resident = is_resident
        self._states: WeakKeyDictionary[Request, RequestState] = WeakKeyDictionary()
        self.borrower = Borrower(hook)

    def add_request(self, request: Request) -> None:
        # The next part of a streamed input comes under a known id, and joins that request.
        if not request.cache_salt and request.request_id not in self.requests:
            request.cache_salt = single_use_salt()
            request.block_hashes.clear()
            request.update_block_hashes()
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if not (borrower := self.borrower):
            return super().schedule(*args, **kwargs)
        busy_slots = sum(self.get_request_counts()) / self.max_num_running_reqs
        borrower.step(load=max(busy_slots, self.kv_cache_manager.usage))
        output = super().schedule(*args, **kwargs)
        while self._looked_up:
            request = next(iter(self._looked_up))
            num_cached_tokens = self._looked_up.pop(request)
            if request.status == RequestStatus.RUNNING and request in self._states:
                borrower.admit(self._states[request], num_cached_tokens)
        return output

    def _get_local_prefix_cache_hit(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        look_up = super()._get_local_prefix_cache_hit
        if not (borrower := self.borrower):
            return look_up(request, *args, **kwargs)
        hit = None
        with borrower.guard:
            if (state := self._states.get(request)) is None:
                state = self._states[request] = RequestState(_describe(request))
            lookup = borrower.look_up(state, self._is_resident)
            if lookup.borrowed:
                state.lookup = Lookup()
                self._lent_keys = [*lookup.keys, *state.prompt.keys[len(lookup.keys) :]]
                hit, state.lookup = look_up(request, *args, **kwargs), lookup
        self._lent_keys = None
        hit = hit or look_up(request, *args, **kwargs)
        self._looked_up[request] = hit[1]
        return hit

    def shutdown(self) -> None:
        if self.borrower:
            self.borrower.hook.close()
        super().shutdown()


class SafeKVScheduler(_BorrowingScheduler):
    def __new__(cls, vllm_config: Any, *args: Any, **kwargs: Any) -> Any:
        is_async = cls is SafeKVScheduler and vllm_config.scheduler_config.async_scheduling
        return super().__new__(_AsyncSafeKVScheduler if is_async else cls)

    def __init__(self, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        _log_as_vllm_does()
        # Before the scheduler's own start, which would open the event socket.
        support.refuse_unless_isolating(_setup(vllm_config))
        if not hasattr(Request, "update_block_hashes"):
            raise support.RefusedError("this vLLM gives no way to salt a request that has no salt.")
        try:
            settings = HookSettings.from_environment()
        except ValueError as error:
            raise support.RefusedError(str(error)) from None
        super().__init__(vllm_config, *args, **kwargs)

        reason = None
        try:
            reason = support.why_isolated(self._layout())
            if vllm.__version__.partition("+")[0] not in support.TESTED_VERSIONS:
                self._check_on_a_spare(args, kwargs, will_lend=not reason)
            if not reason:
                self._start_hook(settings)
        except support.RefusedError:
            raise
        except TemplateError as error:
            raise support.RefusedError(f"SAFEKV_DECLARED: {error}") from None
        except Exception as error:
            is_plain = isinstance(error, self_check.SelfCheckError)
            cause = error if is_plain else describe_fault(error)
            reason = reason or f"the hook failed at start on vLLM {vllm.__version__}: {cause}"
        if not (reason or settings.detector or settings.declared):
            reason = "SAFEKV_DETECTOR is not set"
        if reason:
            logger.warning("SafeKV serves isolated, with a cache per tenant: %s.", reason)
        elif settings.detector:
            logger.info("SafeKV shares what the detector at %s promotes.", settings.detector)
        else:
            logger.info("SafeKV shares declared prefixes alone, as SAFEKV_DETECTOR is not set.")

    def _layout(self) -> support.Layout:
        config = self.vllm_config
        managers = self.kv_cache_manager.coordinator.single_type_managers
        backend = config.parallel_config.distributed_executor_backend
        return support.Layout(
            has_prefix_cache=config.cache_config.enable_prefix_caching,
            cache_managers=[type(manager).__name__ for manager in managers],
            has_connector=self.connector is not None,
            drafter=config.speculative_config and config.speculative_config.method,
            has_aux_outputs=self.aux_output_connector is not None,
            has_scheduler_per_worker=backend == "external_launcher",
            has_tokenizer=not config.model_config.skip_tokenizer_init,
        )

    def _start_hook(self, settings: HookSettings) -> None:
        model_config = self.vllm_config.model_config
        if rank := self.vllm_config.parallel_config.data_parallel_index:
            name = f"{settings.engine_name[:120]}/{rank}"
            settings = msgspec.structs.replace(settings, engine_name=name)
        tokenizer = cached_tokenizer_from_config(model_config)
        self.borrow_through(Hook.start(model_config.model, tokenizer, self.block_size, settings))

    def _check_on_a_spare(self, args: Any, kwargs: Any, *, will_lend: bool) -> None:
        """No model runs, so the blocks of this story must stay out of the real cache."""
        # Here, so that a version that has moved it fails the check and not the import.
        from vllm.utils.hashing import sha256

        config = copy.copy(self.vllm_config)
        config.kv_transfer_config = config.kv_events_config = None
        config.ec_transfer_config = config.ec_events_config = None
        is_async = isinstance(self, AsyncScheduler)
        spare = (_AsyncSpare if is_async else _BorrowingScheduler)(config, *args, **kwargs)
        # The engine seeds its hashes after it has built its scheduler, and will seed them again.
        kv_cache_utils.init_none_hash(sha256)
        hasher = kv_cache_utils.get_request_block_hasher(spare.hash_block_size, sha256)

        def serve(token_ids: Sequence[int], salt: str | None) -> int:
            params = vllm.SamplingParams(max_tokens=1)
            request = Request(
                single_use_salt(),
                list(token_ids),
                params,
                None,
                cache_salt=salt,
                block_hasher=hasher,
            )
            spare.add_request(request)
            num_computed = 0
            while num_scheduled := spare.schedule().total_num_scheduled_tokens:
                num_computed += num_scheduled
            spare.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
            if request.num_computed_tokens != len(token_ids) or spare.kv_cache_manager.usage:
                raise self_check.SelfCheckError("a request did not run and free its blocks")
            return int(len(token_ids) - num_computed)

        self_check.check_isolation(serve, self.block_size)
        if will_lend:
            hook = Hook(Model("", b"", self.block_size), HookSettings(detector="ipc://unused"))
            spare.borrow_through(hook)
            self_check.check_lending(serve, hook)
        logger.info(
            "SafeKV is not tested on vLLM %s, which passed the self-check.", vllm.__version__
        )


class _AsyncSafeKVScheduler(SafeKVScheduler, AsyncScheduler):  # type: ignore[misc]
    pass


class _AsyncSpare(_BorrowingScheduler, AsyncScheduler):  # type: ignore[misc]
    pass


def _describe(request: Request) -> Prompt:
    token_ids = request.prompt_token_ids or []
    ends = [feature.mm_position.offset for feature in request.mm_features]
    if request.prompt_embeds is not None:
        is_text = request.prompt_is_token_ids or []
        ends.append(next((place for place, text in enumerate(is_text) if not text), len(is_text)))
    if request.resumable:
        # Its prompt grows later, by generated tokens among others.
        ends.append(len(token_ids))
    lora, params = request.lora_request, request.sampling_params
    # Each step of a beam search is a request of this shape, with generated tokens in its prompt.
    is_beam_step = params is not None and params.max_tokens == 1 and not params.detokenize
    return Prompt(
        scope=Scope.from_salt(request.cache_salt),
        token_ids=token_ids[: min(ends)] if ends else token_ids,
        keys=request.block_hashes,
        adapter=f"{lora.lora_name!r} at {lora.lora_path}" if lora else "",
        is_whole=not ends,
        may_lend=not is_beam_step,
    )


def _setup(config: Any) -> support.Setup:
    transfer, events = config.kv_transfer_config, config.kv_events_config
    is_published = events and events.enable_kv_cache_events and events.publisher != "null"
    endpoints = (events.endpoint, events.replay_endpoint) if is_published else ()
    return support.Setup(
        hash_algorithm=config.cache_config.prefix_caching_hash_algo,
        kv_transfer=asdict(transfer) if transfer else {},
        kv_event_endpoints=list(filter(None, endpoints)),
        is_diffusion=config.model_config.is_diffusion,
    )


def _log_as_vllm_does() -> None:
    ours, theirs = logging.getLogger("serving_hooks"), logging.getLogger("vllm")
    if not ours.hasHandlers():
        ours.handlers = list(theirs.handlers)
        ours.setLevel(theirs.level)
