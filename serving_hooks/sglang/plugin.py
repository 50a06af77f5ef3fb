"""What SGLang loads through its entry point."""

import logging
import math
from typing import Any

from sglang.srt.mem_cache import registry

from serving_hooks.hook import Hook
from serving_hooks.settings import HookSettings

logger = logging.getLogger(__name__)

BLOCK_SIZE = 16


def register() -> None:
    registry.register_radix_cache_backend("safekv", create_cache)


def create_cache(context: Any) -> Any:
    # Every SGLang process loads its plugins, and only the scheduler needs these.
    from serving_hooks.sglang import support
    from serving_hooks.sglang.cache import IsolatedCache, SharingCache

    support.refuse_unless_isolating(context)
    hook_settings = HookSettings.from_environment()
    if reason := support.why_isolated(context):
        logger.warning("SafeKV caches per tenant, because %s", reason)
        if context.disable_radix_cache:
            return registry.default_radix_cache_factory(context)
        return registry.create_unified_radix_cache(context, cache_class=IsolatedCache)

    cache = registry.create_unified_radix_cache(context, cache_class=SharingCache)
    block_size = math.lcm(BLOCK_SIZE, context.params.page_size)
    worker = context.tp_worker
    hook = Hook.start(context.model_config.model_path, worker.tokenizer, block_size, hook_settings)
    cache.attach(hook, worker.model_runner.forward_stream)
    return cache
