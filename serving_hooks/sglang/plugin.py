"""What SGLang loads through its entry point."""

import logging
import math
from typing import Any

from sglang.srt.environ import envs
from sglang.srt.mem_cache import registry

from serving_hooks.hook import Hook, Reserve
from serving_hooks.settings import HookSettings

logger = logging.getLogger(__name__)

BLOCK_SIZE = 16


def register() -> None:
    registry.register_radix_cache_backend("safekv", create_cache)


def create_cache(context: Any) -> Any:
    # Every SGLang process loads its plugins, and only the scheduler needs these.
    from serving_hooks.sglang import ranks, support
    from serving_hooks.sglang.cache import IsolatedCache, SharingCache

    settings, worker = HookSettings.from_environment(), context.tp_worker
    support.refuse_unless_isolating(context, settings.trusted_network)
    # SGLang reads this next, for a cache of media embeddings that all tenants would share.
    envs.SGLANG_VLM_CACHE_SIZE_MB.set(0)
    size = math.lcm(BLOCK_SIZE, context.params.page_size)
    reason = support.why_isolated(context, size)
    num_blocks = context.params.token_to_kv_pool_allocator.size * settings.reserve // size
    reserve = Reserve(
        0 if reason else min(int(num_blocks), support.num_spare_blocks(context, size)),
        unpin=lambda pin: cache.unpin(pin),
        max_blocks=support.max_seed_blocks(context, size),
    )
    hook = Hook.start(
        context.model_config.model_path,
        worker.tokenizer,
        size,
        settings,
        reserve,
        lookahead=int(context.params.is_eagle),
        isolated_because=reason,
        is_follower=ranks.is_follower(),
    )
    if hook.isolated_because:
        logger.warning("SafeKV caches per tenant, because %s", hook.isolated_because)
    if context.disable_radix_cache:
        return registry.default_radix_cache_factory(context)

    cache_class = IsolatedCache if reason else SharingCache
    cache = registry.create_unified_radix_cache(context, cache_class=cache_class)
    cache.attach(hook, ranks.agree_on_secret(context, settings), worker.model_runner.forward_stream)
    if not reason:
        ranks.extend_broadcast()
        _extend_scheduler(cache)
    return cache


def _extend_scheduler(cache: Any) -> None:
    from sglang.srt.managers.scheduler import Scheduler

    from serving_hooks.sglang.seeder import Seeder

    seeder, process = Seeder(cache), Scheduler.process_input_requests
    Scheduler.process_input_requests = lambda scheduler, inputs: process(
        scheduler, seeder.revise_inputs(scheduler, inputs)
    )
