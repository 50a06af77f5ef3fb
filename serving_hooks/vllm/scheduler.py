"""The class that vLLM loads: its own scheduler, with the hook started and stepped."""

import copy
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import msgspec
import vllm
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from serving_hooks.blocks import Model
from serving_hooks.faults import describe_fault
from serving_hooks.hook import Hook, Reserve
from serving_hooks.scope import SEED_SALT, single_use_salt
from serving_hooks.settings import HookSettings
from serving_hooks.templates import TemplateError
from serving_hooks.vllm import self_check, support
from serving_hooks.vllm.lending import Lending
from serving_hooks.vllm.pinned import PinnedBlocks
from serving_hooks.vllm.requests import lookahead_of, prefill_request, salt_of
from serving_hooks.vllm.seeds import Seeder
from serving_hooks.wire import Mode

logger = logging.getLogger(__name__)

_NO_RESERVE = (
    "the KV pool has no room for pinned prefixes beside one request of --max-model-len, or "
    "SAFEKV_RESERVE is 0"
)


class _BorrowingScheduler(Scheduler):  # type: ignore[misc]
    """Keeps tenants apart, and shares once `lend` has been called."""

    hook: Hook | None = None
    seeder: Seeder | None = None
    _load = 0.0

    def lend(self, hook: Hook, pinned: PinnedBlocks) -> Seeder:
        Lending(self, hook, pinned)
        self.hook, self.seeder = hook, Seeder(self, hook, pinned)
        return self.seeder

    def add_request(self, request: Request) -> None:
        # The next part of a streamed input comes under a known id, and joins that request.
        if salt_of(request) in ("", SEED_SALT) and request.request_id not in self.requests:
            request.cache_salt = single_use_salt()
            request.block_hashes.clear()
            request.update_block_hashes()
        super().add_request(request)

    def has_requests(self) -> bool:
        return bool(super().has_requests() or (self.seeder and self.seeder.has_work))

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        self.step_hook()
        return super().schedule(*args, **kwargs)

    def step_hook(self) -> None:
        if not (hook := self.hook):
            return
        with hook.guard:
            # An order comes with each heartbeat, which is as often as the load is reported.
            if hook.has_work:
                self._load = self._measure_load()
            hook.step(self._load)
            if self.seeder:
                self.seeder.start_next()

    def reset_prefix_cache(
        self, reset_running_requests: bool = False, *args: Any, **kw: Any
    ) -> Any:
        if self.seeder:
            self.seeder.release_blocks(will_preempt=reset_running_requests)
        return super().reset_prefix_cache(reset_running_requests, *args, **kw)

    def shutdown(self) -> None:
        if self.hook:
            self.hook.close()
        super().shutdown()

    def _measure_load(self) -> float:
        """The share of the slots or of the pool that is in use. Pinned blocks are no load."""
        pool = self.kv_cache_manager.block_pool
        room = pool.num_gpu_blocks - 1 - (len(self.seeder.pinned) if self.seeder else 0)
        busy_slots = sum(self.get_request_counts()) / self.max_num_running_reqs
        return float(max(busy_slots, 1 - pool.get_num_free_blocks() / room))

    def _enqueue_waiting_request(self, request: Request) -> None:
        # A prefix may have many stops, and each would otherwise wait out the whole queue.
        if request.cache_salt == SEED_SALT:
            self.waiting.prepend_request(request)
        else:
            super()._enqueue_waiting_request(request)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        if self.seeder:
            self.seeder.finish(request)
        return super()._free_request(request, *args, **kwargs)


class SafeKVScheduler(_BorrowingScheduler):
    def __new__(cls, vllm_config: Any, *args: Any, **kwargs: Any) -> Any:
        is_async = cls is SafeKVScheduler and vllm_config.scheduler_config.async_scheduling
        return super().__new__(_AsyncSafeKVScheduler if is_async else cls)

    def __init__(self, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        _log_as_vllm_does()
        try:
            settings = HookSettings.from_environment()
        except ValueError as error:
            raise support.RefusedError(str(error)) from None
        # Before the scheduler's own start, which would open the event socket.
        support.refuse_unless_isolating(vllm_config, settings.trusted_network)
        if not hasattr(Request, "update_block_hashes"):
            raise support.RefusedError("this vLLM gives no way to salt a request that has no salt.")
        super().__init__(vllm_config, *args, **kwargs)

        reason, pinned, reserve = "", None, Reserve()
        try:
            reason = support.why_isolated(self)
            if vllm.__version__.partition("+")[0] not in support.TESTED_VERSIONS:
                self._check_on_a_spare(args, kwargs, will_lend=not reason)
            if not reason:
                pinned = PinnedBlocks(self)
                reserve = pinned.reserve(settings.reserve)
                reason = "" if reserve.size else _NO_RESERVE
        except support.RefusedError:
            raise
        except Exception as error:
            reason = reason or _failed_at_start(error)
        try:
            self.hook = self._start_hook(settings, reserve, reason)
            if pinned is not None and not reason:
                self.lend(self.hook, pinned)
        except TemplateError as error:
            raise support.RefusedError(f"SAFEKV_DECLARED: {error}") from None
        except Exception as error:
            _log_isolated(reason or _failed_at_start(error))
        else:
            _log_start(settings, reason, self.hook)
            if not reason:
                pool = self.kv_cache_config.num_blocks
                logger.info("SafeKV may pin %d of the pool's %d blocks.", reserve.size, pool)

    def _start_hook(self, settings: HookSettings, reserve: Reserve, isolated_because: str) -> Hook:
        config = self.vllm_config
        if rank := config.parallel_config.data_parallel_index:
            name = f"{settings.engine_name[:120]}/{rank}"
            settings = msgspec.structs.replace(settings, engine_name=name)
        return Hook.start(
            config.model_config.model,
            cached_tokenizer_from_config(config.model_config),
            self.hash_block_size,
            settings,
            reserve,
            lookahead=lookahead_of(self),
            isolated_because=isolated_because,
        )

    def _check_on_a_spare(self, args: Any, kwargs: Any, *, will_lend: bool) -> None:
        """No model runs, so the blocks of these requests must stay out of the real cache."""
        from vllm.utils.hashing import sha256

        config = copy.copy(self.vllm_config)
        config.kv_transfer_config = config.kv_events_config = None
        config.ec_transfer_config = config.ec_events_config = None
        is_async = isinstance(self, AsyncScheduler)
        spare = (_AsyncSpare if is_async else _BorrowingScheduler)(config, *args, **kwargs)
        # The engine seeds its hashes after it has built its scheduler, and will seed them again.
        kv_cache_utils.init_none_hash(sha256)

        def run_all() -> list[Any]:
            admitted = []
            while (step := spare.schedule()).total_num_scheduled_tokens:
                admitted += step.scheduled_new_reqs
            spare.finish_requests(None, RequestStatus.FINISHED_LENGTH_CAPPED)
            return admitted

        def serve(token_ids: Sequence[int], salt: str | None) -> int:
            while run_all():
                pass
            usage = spare.kv_cache_manager.usage
            spare.add_request(prefill_request(spare, token_ids, salt))
            if len(admitted := run_all()) != 1 or spare.kv_cache_manager.usage != usage:
                raise self_check.SelfCheckError("a request did not run and free its blocks")
            return int(admitted[0].num_computed_tokens)

        self_check.check_isolation(serve, self.block_size, lookahead_of(self))
        if will_lend:
            model = Model("", b"", self.hash_block_size, lookahead_of(self))
            pinned = PinnedBlocks(spare)
            whole_pool = dataclasses.replace(
                pinned.reserve(1), size=self.kv_cache_config.num_blocks
            )
            hook = Hook(model, HookSettings(), whole_pool)
            spare.lend(hook, pinned).is_lockstep = False
            self_check.check_lending(serve, hook, self.block_size)
        logger.info(
            "SafeKV is not tested on vLLM %s, which passed the self-check.", vllm.__version__
        )


class _AsyncSafeKVScheduler(SafeKVScheduler, AsyncScheduler):  # type: ignore[misc]
    pass


class _AsyncSpare(_BorrowingScheduler, AsyncScheduler):  # type: ignore[misc]
    pass


def _failed_at_start(error: Exception) -> str:
    cause = error if isinstance(error, self_check.SelfCheckError) else describe_fault(error)
    return f"the hook failed at start on vLLM {vllm.__version__}: {cause}"


def _log_start(settings: HookSettings, reason: str, hook: Hook) -> None:
    if not reason and settings.mode is not Mode.LIVE:
        reason = f"SAFEKV_MODE is {settings.mode}"
    no_detector = hook.isolated_because if settings.detector else "SAFEKV_DETECTOR is not set"
    if reason or (no_detector and not settings.declared):
        _log_isolated(reason or no_detector)
    elif no_detector:
        logger.info("SafeKV shares declared prefixes alone, as %s.", no_detector)
    else:
        logger.info("SafeKV shares what the detector at %s promotes.", settings.detector)


def _log_isolated(reason: str) -> None:
    logger.warning("SafeKV serves isolated, with a cache per tenant: %s.", reason)


def _log_as_vllm_does() -> None:
    ours, theirs = logging.getLogger("serving_hooks"), logging.getLogger("vllm")
    if not ours.hasHandlers():
        ours.handlers = list(theirs.handlers)
        ours.setLevel(theirs.level)
