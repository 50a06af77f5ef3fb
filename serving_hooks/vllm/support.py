"""Which ways to run vLLM can share, which are served isolated, and which are refused."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from serving_hooks.link_security import check_address

TESTED_VERSIONS = ("0.32.0", "0.35.0")

_SALTED_CONNECTORS = {
    # These store a block under vLLM's own salted hash.
    "MooncakeStoreConnector",
    "OffloadingConnector",
    "SimpleCPUOffloadConnector",
    "UMBPStoreConnector",
    # These move or fill one request's blocks, and look nothing up by content.
    "DecodeBenchConnector",
    "HiSparseConnector",
    "MoRIIOConnector",
    "MooncakeConnector",
    "NixlConnector",
    "NixlPullConnector",
    "NixlPushConnector",
}
_DRAFTERS_WITHOUT_KV = {"ngram", "ngram_gpu", "suffix"}


class RefusedError(ValueError):
    """vLLM must not start, as it would not keep tenants apart."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"SafeKV refuses to start: {reason}")


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The settings of vLLM that bear on isolation."""

    hash_algorithm: str
    kv_transfer: Mapping[str, Any]
    kv_event_endpoints: Sequence[str]
    is_diffusion: bool


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The settings of vLLM that bear on sharing."""

    has_prefix_cache: bool
    cache_managers: Sequence[str]
    """The class that manages each group of layers."""
    has_connector: bool
    drafter: str | None
    has_aux_outputs: bool
    has_scheduler_per_worker: bool
    has_tokenizer: bool


def refuse_unless_isolating(setup: Setup) -> None:
    if not setup.hash_algorithm.startswith("sha256"):
        raise RefusedError(
            f"{setup.hash_algorithm} does not resist collisions, so one tenant's block could take "
            "another's name. Use --prefix-caching-hash-algo sha256."
        )
    for connector in _connectors(setup.kv_transfer):
        if connector not in _SALTED_CONNECTORS:
            raise RefusedError(
                f"the KV connector {connector} is not known to honour the cache salt, and could "
                "serve one tenant another's blocks. docs/vllm.md lists those that are."
            )
    for endpoint in setup.kv_event_endpoints:
        try:
            check_address(endpoint, has_key=False)
        except ValueError:
            raise RefusedError(
                f"KV events carry every tenant's tokens and salt in the clear, and {endpoint} "
                "reaches beyond this machine. Use an ipc:// or loopback endpoint, or turn them off."
            ) from None
    if setup.is_diffusion:
        raise RefusedError("a diffusion model needs the scheduler that --scheduler-cls replaces.")


def why_isolated(layout: Layout) -> str | None:
    """None if blocks can be lent."""
    if not layout.has_prefix_cache:
        return "prefix caching is off"
    if list(layout.cache_managers) != ["FullAttentionManager"]:
        kinds = ", ".join(name.removesuffix("Manager") for name in layout.cache_managers)
        return f"only one group of full-attention layers can be lent, and this model has: {kinds}"
    if layout.has_connector:
        return "a KV connector names blocks by the request's own hashes, which lent blocks lack"
    if layout.drafter and layout.drafter not in _DRAFTERS_WITHOUT_KV:
        return f"with the drafter {layout.drafter}, a block may depend on the tokens after it"
    if layout.has_aux_outputs:
        return "auxiliary outputs are stored by the request's own hashes, which lent blocks lack"
    if layout.has_scheduler_per_worker:
        return "under external_launcher, workers would apply a promotion at different steps"
    if not layout.has_tokenizer:
        return "without a tokenizer, the detector cannot read prompts"
    return None


def _connectors(kv_transfer: Mapping[str, Any]) -> Iterator[str]:
    name = kv_transfer.get("kv_connector")
    if module := kv_transfer.get("kv_connector_module_path"):
        yield f"{module}.{name}"
    elif name == "MultiConnector":
        for inner in (kv_transfer.get("kv_connector_extra_config") or {}).get("connectors", ()):
            yield from _connectors(inner)
    elif name:
        yield name
