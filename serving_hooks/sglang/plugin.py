"""What SGLang loads through its entry point."""

import logging
import math
from typing import Any

from sglang.srt.environ import envs
from sglang.srt.mem_cache import registry

from serving_hooks.hook import Hook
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
    reason = support.why_isolated(context)
    hook = Hook.start(
        context.model_config.model_path,
        worker.tokenizer,
        math.lcm(BLOCK_SIZE, context.params.page_size),
        settings,
        isolated_because=reason,
        rank=ranks.own_rank(),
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
    return cache
