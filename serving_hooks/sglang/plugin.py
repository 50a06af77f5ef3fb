"""What SGLang loads through its entry point, and which of its settings may share."""

import logging
import math
from typing import Any

from sglang.srt import runtime_context as settings
from sglang.srt.mem_cache import registry

from serving_hooks.hook import Hook
from serving_hooks.settings import HookSettings

logger = logging.getLogger(__name__)

BLOCK_SIZE = 16
_PROVEN_ALLOCATORS = {"TokenToKVPoolAllocator", "PagedTokenToKVPoolAllocator"}


def register() -> None:
    registry.register_radix_cache_backend("safekv", create_cache)


def create_cache(context: Any) -> Any:
    # Every SGLang process loads its plugins, and only the scheduler needs the cache classes.
    from serving_hooks.sglang.cache import IsolatedCache, SharingCache

    if context.disable_radix_cache:
        logger.warning("SafeKV has nothing to share, because the radix cache is off")
        return registry.default_radix_cache_factory(context)
    if refused := _first(_refused(context)):
        raise ValueError(f"SafeKV cannot show that tenants stay apart with {refused}")
    hook_settings = HookSettings.from_environment()
    if unproven := _first(_unproven(context)):
        logger.warning("SafeKV caches per tenant and shares nothing with %s", unproven)
        return registry.create_unified_radix_cache(context, cache_class=IsolatedCache)

    cache = registry.create_unified_radix_cache(context, cache_class=SharingCache)
    block_size = math.lcm(BLOCK_SIZE, context.params.page_size)
    worker = context.tp_worker
    hook = Hook.start(context.model_config.model_path, worker.tokenizer, block_size, hook_settings)
    cache.attach(hook, worker.model_runner.forward_stream)
    return cache


def _refused(context: Any) -> dict[str, Any]:
    """Each keeps or finds KV by some way other than a salted match in the unified tree."""
    memory = settings.get_memory()
    return {
        "--hicache-storage-backend": memory.hicache_storage_backend,
        "--enable-lmcache": memory.enable_lmcache,
        "--enable-flexkv": memory.enable_flexkv,
        "--enable-unified-cache-external-linker": memory.enable_unified_cache_external_linker,
        "--enable-streaming-session": settings.get_serving().enable_streaming_session,
        "--disaggregation-mode": settings.get_disagg().disaggregation_mode != "null",
        "a model whose layers all have sliding windows": (
            context.is_hybrid_swa and context.full_tokens_per_layer == 0
        ),
    }


def _unproven(context: Any) -> dict[str, Any]:
    params = context.params
    allocator = params.token_to_kv_pool_allocator
    return {
        # All ranks would have to apply an order at the same step.
        "tensor parallelism": context.tp_size > 1,
        "pipeline parallelism": params.pp_size > 1,
        "context parallelism": params.attn_cp_size > 1,
        "HiCache": context.enable_hierarchical_cache,
        "a hybrid model": context.is_hybrid_swa or context.is_hybrid_ssm or context.is_dsa,
        "speculative decoding": settings.get_spec().speculative_algorithm,
        "a diffusion model": settings.get_exec().dllm.dllm_algorithm,
        "a model that is not a causal decoder": (
            not context.model_config.is_generation or context.model_config.is_encoder_decoder
        ),
        "--enable-session-radix-cache": params.enable_session_radix_cache,
        "--skip-tokenizer-init": context.tp_worker.tokenizer is None,
        "this kind of KV pool": not (
            type(allocator).__name__ in _PROVEN_ALLOCATORS and _is_plain(allocator.get_kvcache())
        ),
    }


def _is_plain(pool: Any) -> bool:
    """Whether a slot's KV is one row of each key and value buffer, and nothing else."""
    return (
        type(pool).__name__ == "MHATokenToKVPool"
        and pool.kv_cache_layout == "nhd"
        and type(pool.quant_method).__name__ == "UnquantizedKVCacheMethod"
    )


def _first(conditions: dict[str, Any]) -> str | None:
    return next((name for name, holds in conditions.items() if holds), None)
