"""Which ways to run SGLang can share, which are served isolated, and which are refused."""

from typing import Any

from sglang.srt import runtime_context as settings
from sglang.srt.disaggregation.kv_events import KVEventsConfig
from sglang.srt.environ import envs

from serving_hooks.kv_events import check_endpoint

_PLAIN_ALLOCATORS = {"TokenToKVPoolAllocator", "PagedTokenToKVPoolAllocator"}
_SHARING_DRAFTERS = {"EAGLE", "EAGLE3", "NEXTN", "STANDALONE"}
"""These keep their KV in pools with the same slots as the model's, so one copy serves both."""
_DRAFT_MODELS = _SHARING_DRAFTERS | {
    # These draft from the request's own tokens. NGRAM keeps one corpus for all requests.
    "DFLASH",
    "DFLY",
    "DSPARK",
    "FROZEN_KV_MTP",
    "UNO",
}


def refuse_unless_isolating(context: Any, trusted_network: str | None) -> None:
    if reason := _why_refused(context, trusted_network):
        raise ValueError(f"SafeKV refuses to start: {reason}")


def num_spare_blocks(context: Any, block_size: int) -> int:
    """What the pool holds beside a request of the full context length, its drafts and padding."""
    request_tokens = context.model_config.context_len + 2 * _num_draft_tokens()
    return int(context.params.token_to_kv_pool_allocator.size - request_tokens) // block_size - 2


def max_seed_blocks(context: Any, block_size: int) -> int:
    """SGLang refuses a prompt within a few tokens of the context length."""
    return int(context.model_config.context_len - _num_draft_tokens()) // block_size - 1


def draft_pools(scheduler: Any) -> list[Any] | None:
    """The drafter's KV pools, which a loan must copy too. None if it could not."""
    runners = scheduler.draft_worker._draft_model_runners() if scheduler.draft_worker else ()
    pools = [runner.token_to_kv_pool for runner in runners]
    return pools if all(map(_can_copy, pools)) else None


def why_isolated(context: Any, block_size: int) -> str:
    """Empty if blocks can be lent."""
    params, model = context.params, context.model_config
    features, allocator = settings.get_exec().features, params.token_to_kv_pool_allocator
    drafter = settings.get_spec().speculative_algorithm
    unsupported = {
        "--disable-radix-cache": context.disable_radix_cache,
        "pipeline parallelism": params.pp_size > 1,
        "context parallelism": params.attn_cp_size > 1 or settings.get_parallel().dcp_enabled,
        "HiCache": context.enable_hierarchical_cache,
        "a Mamba hybrid": context.is_hybrid_ssm,
        "a pool of its own for sliding windows; try --disable-hybrid-swa-memory": (
            context.is_hybrid_swa
        ),
        f"--speculative-algorithm {drafter}": drafter and drafter.upper() not in _SHARING_DRAFTERS,
        "a diffusion model": settings.get_exec().dllm.dllm_algorithm,
        "a model that is not a causal decoder": not model.is_generation or model.is_encoder_decoder,
        "--enable-session-radix-cache": params.enable_session_radix_cache,
        # These are kept by slot, outside the pool, so a copy would return an earlier request's.
        "--enable-return-routed-experts": features.enable_return_routed_experts,
        "--enable-return-indexer-topk": features.enable_return_indexer_topk,
        "--skip-tokenizer-init": context.tp_worker.tokenizer is None,
        "this kind of KV pool": not (
            type(allocator).__name__ in _PLAIN_ALLOCATORS and _can_copy(allocator.get_kvcache())
        ),
        "a KV pool that one request can fill; lower --context-length": (
            num_spare_blocks(context, block_size) <= 0
        ),
    }
    cause = _first(unsupported)
    return cause and f"SGLang cannot lend blocks with {cause}"


def _why_refused(context: Any, trusted_network: str | None) -> str:
    drafter = settings.get_spec().speculative_algorithm
    if drafter and drafter.upper() not in _DRAFT_MODELS:
        return (
            f"--speculative-algorithm {drafter} may draft from other tenants' text, which the "
            "speed of a reply would reveal. Use a draft model, such as EAGLE3, or no speculation."
        )
    if context.model_config.is_multimodal and _may_cache_media(context.model_config):
        return (
            "SGLang may cache preprocessed media by content alone, so a fast reply would show that "
            "another tenant sent the same file. Add --mm-preprocess-cache-size-mb 0."
        )
    for endpoint in _kv_event_endpoints():
        try:
            check_endpoint(endpoint, trusted_network)
        except ValueError as error:
            return str(error)
    if context.disable_radix_cache:
        return ""
    memory = settings.get_memory()
    other_stores = {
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
    cause = _first(other_stores)
    return cause and f"with {cause}, SGLang finds KV by more than a salted match in its radix tree."


def _num_draft_tokens() -> int:
    spec = settings.get_spec()
    tree_tokens = (spec.speculative_num_steps or 0) * (spec.speculative_eagle_topk or 0)
    return int(max(tree_tokens, spec.speculative_num_draft_tokens or 0))


def _may_cache_media(model: Any) -> bool:
    """With no flag, the model's processor decides. One that cannot be found counts as caching."""
    if (megabytes := settings.get_mm().mm_preprocess_cache_size_mb) is not None:
        return bool(megabytes)
    from sglang.srt.managers.multimodal_processor import get_mm_processor_cls, import_processors

    import_processors("sglang.srt.multimodal.processors")
    if package := envs.SGLANG_EXTERNAL_MM_PROCESSOR_PACKAGE.get():
        import_processors(package, overwrite=True)
    processor = get_mm_processor_cls(model.hf_config, model)
    return getattr(processor, "auto_mm_preprocess_cache_size_mb", None) != 0


def _kv_event_endpoints() -> list[str]:
    events = KVEventsConfig.from_cli(settings.get_observability().kv_events_config or "{}")
    if events.publisher == "null":
        return []
    return list(filter(None, [events.endpoint, events.replay_endpoint]))


def _can_copy(pool: Any) -> bool:
    """Whether the cache's copy moves all that a slot holds. A subclass may hold more."""
    match type(pool).__name__:
        case "MHATokenToKVPool":
            is_unquantized = type(pool.quant_method).__name__ == "UnquantizedKVCacheMethod"
            return is_unquantized and pool.kv_cache_layout == "nhd"
        case "MLATokenToKVPool":
            return True
        case "DSATokenToKVPool":
            return pool.index_kpool == 1 and not (pool.use_fp4_indexer or pool.index_k_fp4)
    return False


def _first(conditions: dict[str, Any]) -> str:
    return next((name for name, holds in conditions.items() if holds), "")
