"""The class that vLLM loads: its own scheduler, with the hook started and stepped."""

import copy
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
from serving_hooks.borrower import Borrower, describe_fault
from serving_hooks.hook import Hook
from serving_hooks.scope import single_use_salt
from serving_hooks.settings import HookSettings
from serving_hooks.templates import TemplateError
from serving_hooks.vllm import self_check, support
from serving_hooks.vllm.lending import Lending
from serving_hooks.vllm.requests import lookahead_of, prefill_request
from serving_hooks.vllm.seeds import Seeder
from serving_hooks.wire import Mode

logger = logging.getLogger(__name__)


class _BorrowingScheduler(Scheduler):  # type: ignore[misc]
    """Keeps tenants apart, and shares once `lend` has been called."""

    borrower: Borrower | None = None
    lending: Lending | None = None
    _seeder: Seeder | None = None

    def lend(self, borrower: Borrower) -> None:
        self._seeder = Seeder(self, borrower.hook)
        self.lending = Lending(self.kv_cache_manager, borrower)
        self.borrower = borrower

    def add_request(self, request: Request) -> None:
        # The next part of a streamed input comes under a known id, and joins that request.
        if not request.cache_salt and request.request_id not in self.requests:
            request.cache_salt = single_use_salt()
            request.block_hashes.clear()
            request.update_block_hashes()
        super().add_request(request)

    def has_requests(self) -> bool:
        return bool(super().has_requests() or (self._seeder and self._seeder.has_work))

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        self.before_step()
        output = super().schedule(*args, **kwargs)
        self.after_step()
        return output

    def before_step(self) -> None:
        if not (borrower := self.borrower):
            return
        with borrower.guard:
            busy_slots = sum(self.get_request_counts()) / self.max_num_running_reqs
            load = max(busy_slots, self.kv_cache_manager.usage)
            if self._seeder:
                self._seeder.step(load)
            else:
                borrower.hook.step(load)

    def after_step(self) -> None:
        if self.borrower and self.lending and self._seeder:
            with self.borrower.guard:
                self.lending.record_admitted()
                self._seeder.mark_boundaries()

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
        try:
            settings = HookSettings.from_environment()
        except ValueError as error:
            raise support.RefusedError(str(error)) from None
        # Before the scheduler's own start, which would open the event socket.
        support.refuse_unless_isolating(vllm_config, settings.trusted_network)
        if not hasattr(Request, "update_block_hashes"):
            raise support.RefusedError("this vLLM gives no way to salt a request that has no salt.")
        super().__init__(vllm_config, *args, **kwargs)

        reason = ""
        try:
            reason = support.why_isolated(self)
            if vllm.__version__.partition("+")[0] not in support.TESTED_VERSIONS:
                self._check_on_a_spare(args, kwargs, will_lend=not reason)
        except support.RefusedError:
            raise
        except Exception as error:
            reason = reason or _failed_at_start(error)
        try:
            hook = self._start_hook(settings, reason)
            self.borrower = Borrower(hook)
            if not reason:
                self.lend(self.borrower)
        except TemplateError as error:
            raise support.RefusedError(f"SAFEKV_DECLARED: {error}") from None
        except Exception as error:
            _log_isolated(reason or _failed_at_start(error))
        else:
            _log_start(settings, reason, hook)

    def _start_hook(self, settings: HookSettings, isolated_because: str) -> Hook:
        config = self.vllm_config
        if rank := config.parallel_config.data_parallel_index:
            name = f"{settings.engine_name[:120]}/{rank}"
            settings = msgspec.structs.replace(settings, engine_name=name)
        return Hook.start(
            config.model_config.model,
            cached_tokenizer_from_config(config.model_config),
            self.hash_block_size,
            settings,
            lookahead=lookahead_of(self),
            isolated_because=isolated_because,
            needs_seeds=support.keeps_sparse_state(self),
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

        def serve(token_ids: Sequence[int], salt: str | None) -> self_check.Served:
            request = prefill_request(spare, token_ids, salt)
            spare.add_request(request)
            admitted = []
            while (step := spare.schedule()).total_num_scheduled_tokens:
                admitted += step.scheduled_new_reqs
            spare.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
            if len(admitted) != 1 or spare.kv_cache_manager.usage:
                raise self_check.SelfCheckError("a request did not run and free its blocks")
            return self_check.Served(admitted[0].num_computed_tokens, request.block_hashes)

        self_check.check_isolation(serve, self.block_size, lookahead_of(self))
        if will_lend:
            model = Model("", b"", self.hash_block_size, lookahead_of(self))
            hook = Hook(model, HookSettings())
            spare.lend(Borrower(hook))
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
