"""Which ways to run vLLM can share, which are served isolated, and which are refused."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from importlib import metadata
from typing import Any

from packaging.version import Version

from serving_hooks import kv_events

TESTED_VERSIONS = ("0.32.0", "0.36.0")

SHARING_CONNECTORS = {
    # These store a block under the request's own salted hash.
    "MooncakeStoreConnector",
    "OffloadingConnector",
    # These move one request's blocks, and look nothing up by content.
    "MoRIIOConnector",
    "MooncakeConnector",
    "MooncakePullConnector",
    "NixlConnector",
    "NixlPullConnector",
    "NixlPushConnector",
}
ISOLATED_CONNECTORS = {
    "DecodeBenchConnector": "fills blocks with dummy values",
    "HiSparseConnector": "keeps blocks in a pool of its own",
    "LMCacheMPConnector": "makes its keys outside vLLM",
    "PrefillBenchConnector": "fills blocks with dummy values",
    "SimpleCPUOffloadConnector": "stores a block under the hash that it was computed with",
    "UMBPStoreConnector": "stores a block under the hash that it was computed with",
}
_SALTED_LMCACHE = "0.5.7"
"""The oldest version whose source was read to have the salt in every key."""
_PRIVATE_DRAFTERS = {
    # These draft from a request's own tokens and states alone.
    "dflash",
    "dfly",
    "double_forward",
    "draft_model",
    "dspark",
    "eagle",
    "eagle3",
    "extract_hidden_states",
    "medusa",
    "mlp_speculator",
    "mtp",
    "ngram",
    "ngram_gpu",
    "single_forward",
}
# Each of these finds its blocks through the one pool's `get_cached_block`, or caches none.
_LENDING_MANAGERS = {
    "ChunkedLocalAttentionManager",
    "CircularBufferManager",
    "DFlashSlidingWindowManager",
    "FullAttentionManager",
    "MambaManager",
    "RSWAManager",
    "SinkFullAttentionManager",
    "SlidingWindowManager",
}


class RefusedError(ValueError):
    """vLLM must not start, as it would not keep tenants apart."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"SafeKV refuses to start: {reason}")


def refuse_unless_isolating(config: Any, trusted_network: str | None) -> None:
    """Takes a `VllmConfig`."""
    algorithm = config.cache_config.prefix_caching_hash_algo
    if not algorithm.startswith("sha256"):
        raise RefusedError(
            f"{algorithm} does not resist collisions, so one tenant's block could take another's "
            "name. Use --prefix-caching-hash-algo sha256."
        )
    if config.model_config.is_diffusion:
        raise RefusedError("a diffusion model needs the scheduler that --scheduler-cls replaces.")
    for connector in _connectors(config):
        _check_connector(connector)
    if config.speculative_config:
        _check_drafter(config.speculative_config)
    events = config.kv_events_config
    if events and events.enable_kv_cache_events and events.publisher != "null":
        try:
            for endpoint in filter(None, (events.endpoint, events.replay_endpoint)):
                kv_events.check_endpoint(endpoint, trusted_network)
        except ValueError as error:
            raise RefusedError(str(error)) from None


def why_isolated(scheduler: Any) -> str:
    """Empty if blocks can be lent."""
    config = scheduler.vllm_config
    if not config.cache_config.enable_prefix_caching:
        return "prefix caching is off"
    if config.model_config.runner_type != "generate":
        return "a pooling model cannot run the requests that compute shared prefixes"
    managers = scheduler.kv_cache_manager.coordinator.single_type_managers
    if unknown := {type(manager).__name__ for manager in managers} - _LENDING_MANAGERS:
        return f"the hook cannot lend the blocks of {min(unknown)}"
    for connector in _connectors(config):
        if connector in ISOLATED_CONNECTORS:
            return f"the KV connector {connector} {ISOLATED_CONNECTORS[connector]}"
    if scheduler.num_prefill_lookahead and not hasattr(config, "num_hash_lookahead_tokens"):
        return "this drafter's blocks depend on later tokens, which vLLM hashes only from 0.35 on"
    if scheduler.aux_output_connector is not None:
        return "auxiliary outputs are stored by the request's own hashes, which lent blocks lack"
    if config.parallel_config.distributed_executor_backend == "external_launcher":
        return "under external_launcher, workers would apply a promotion at different steps"
    if config.model_config.skip_tokenizer_init:
        return "without a tokenizer, the detector cannot read prompts"
    return ""


def _check_connector(name: str) -> None:
    if name not in SHARING_CONNECTORS and name not in ISOLATED_CONNECTORS:
        raise RefusedError(
            f"the KV connector {name} is not known to honour the cache salt, and could serve one "
            "tenant another's blocks. docs/vllm.md lists those that are."
        )
    if name == "LMCacheMPConnector":
        installed = next(iter(metadata.distributions(name="lmcache")), None)
        if not installed or Version(installed.version) < Version(_SALTED_LMCACHE):
            raise RefusedError(
                f"{name} is known to honour the cache salt only with lmcache {_SALTED_LMCACHE} or "
                "later. Install that here and on LMCache's server."
            )


def _check_drafter(drafter: Any) -> None:
    # Too late to change the setting: the workers have built their drafters by now.
    if drafter.method == "suffix":
        has_corpus = getattr(drafter, "suffix_decoding_corpus_tokens", True)
        if has_corpus and drafter.suffix_decoding_max_cached_requests:
            raise RefusedError(
                "suffix speculation drafts from other tenants' replies, which the speed of a reply "
                'would reveal. Add "suffix_decoding_max_cached_requests": 0 to '
                "--speculative-config."
            )
    elif drafter.method not in _PRIVATE_DRAFTERS:
        raise RefusedError(
            f"the drafter {drafter.method} is not known to draft from a request's own text alone. "
            "docs/vllm.md lists those that are."
        )


def _connectors(config: Any) -> Iterator[str]:
    return _named_in(asdict(config.kv_transfer_config) if config.kv_transfer_config else {})


def _named_in(kv_transfer: Mapping[str, Any]) -> Iterator[str]:
    name = kv_transfer.get("kv_connector")
    if module := kv_transfer.get("kv_connector_module_path"):
        yield f"{module}.{name}"
    elif name == "MultiConnector":
        for inner in (kv_transfer.get("kv_connector_extra_config") or {}).get("connectors", ()):
            yield from _named_in(inner)
    elif name:
        yield name
