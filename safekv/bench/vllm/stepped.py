"""vLLM's real scheduler with no model behind it. Runs in vLLM's environment."""

import copy
import inspect
import json
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import tokenizers
import torch
import vllm
from vllm import config as configs
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as caches
from vllm.v1.core import kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from safekv.bench.vllm.environment import SCHEDULER

BLOCK_SIZE = 16
"""vLLM's default on a GPU."""
MAX_TOKENS = 2**16


def describe_model(folder: Path) -> Any:
    """A model of one token a byte. It needs no weights and no download."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    names = {name: token for token, name in enumerate(sorted(byte_level.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(names, []))
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    shape = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 1}
    (folder / "config.json").write_text(json.dumps(shape | {"max_position_embeddings": MAX_TOKENS}))
    return configs.ModelConfig(model=str(folder), dtype="float16")


class Rig:
    def __init__(
        self,
        model: Any,
        *,
        num_blocks: int = 256,
        layers: Sequence[str] = ("full",),
        block_size: int = BLOCK_SIZE,
        is_async: bool = False,
        chunk_tokens: int = MAX_TOKENS,
        max_model_len: int | None = None,
        scheduler: str | None = SCHEDULER,
        adjust: Callable[[Any], object] = lambda config: None,
    ) -> None:
        """`layers` names each group: full, sliding, chunked or mamba. `adjust` edits the config.

        Hashes are of `BLOCK_SIZE` tokens whatever `block_size` is, as under --prefix-match-unit.
        By default the longest request takes about half of the pool.
        """
        model = copy.copy(model)
        half_pool = num_blocks * block_size // (2 * len(layers))
        model.max_model_len = max_model_len or min(half_pool, MAX_TOKENS)
        config = configs.VllmConfig(
            model_config=model,
            device_config=configs.DeviceConfig("cpu"),
            cache_config=configs.CacheConfig(block_size=block_size, enable_prefix_caching=True),
            scheduler_config=configs.SchedulerConfig(
                max_num_seqs=8,
                max_num_batched_tokens=chunk_tokens,
                max_model_len=model.max_model_len,
                is_encoder_decoder=False,
                scheduler_cls=scheduler,
            ),
        )
        # Set afterwards, as the CPU platform would overrule them.
        config.scheduler_config.async_scheduling = is_async
        config.cache_config.num_gpu_blocks = num_blocks
        if "mamba" in layers:
            config.cache_config.mamba_cache_mode = "align"
        adjust(config)
        if block_size != BLOCK_SIZE:
            config.cache_config.prefix_match_unit = BLOCK_SIZE
        page_bytes = 8 * block_size
        tensor = caches.KVCacheTensor(num_blocks * page_bytes, list(layers), 0, page_bytes)
        groups = [_group(kind, block_size) for kind in layers]
        cache = caches.KVCacheConfig(num_blocks, [tensor], groups)
        if hasattr(caches.KVCacheConfig, "max_stage_bytes_per_block"):  # 0.36
            cache.pipeline_stages = (caches.KVCacheStage(page_bytes, frozenset(layers)),)
            cache.global_kv_cache_groups = tuple(groups)
        cache.prefix_cache_retention_interval = config.cache_config.prefix_cache_retention_interval
        scheduler_class = config.scheduler_config.get_scheduler_cls()
        self.scheduler = scheduler_class(
            vllm_config=config,
            kv_cache_config=cache,
            structured_output_manager=StructuredOutputManager(config),
            block_size=block_size,
            hash_block_size=BLOCK_SIZE,
        )
        kv_cache_utils.init_none_hash(sha256)
        self.lookahead = getattr(config, "num_hash_lookahead_tokens", 0)
        lookahead = [self.lookahead] if self.lookahead else []
        self.hasher = kv_cache_utils.get_request_block_hasher(BLOCK_SIZE, sha256, *lookahead)
        self._numbers = count()

    def request(
        self, token_ids: Sequence[int] | None, salt: str | None, params: Any = None, **fields: Any
    ) -> Any:
        return Request(
            request_id=str(next(self._numbers)),
            prompt_token_ids=None if token_ids is None else list(token_ids),
            sampling_params=params or vllm.SamplingParams(max_tokens=1),
            pooling_params=None,
            cache_salt=salt,
            **{"block_hasher": self.hasher} | fields,
        )

    def plan(self) -> tuple[Any, Any]:
        """One step, and what a model would answer to it. `finish` takes both."""
        step = self.scheduler.schedule()
        ids = list(step.num_scheduled_tokens)
        requests = (self.scheduler.requests[request_id] for request_id in ids)
        sampled = [[] if request.is_prefill_chunk else [7] for request in requests]
        fields: dict[str, Any] = {"req_ids": ids, "sampled_token_ids": sampled}
        if "req_id_to_index" in inspect.signature(ModelRunnerOutput).parameters:
            fields["req_id_to_index"] = {request_id: row for row, request_id in enumerate(ids)}
        return step, ModelRunnerOutput(**fields)

    def finish(self, step: Any, answer: Any) -> None:
        self.scheduler.update_from_output(step, answer)

    def serve(self, request: Any) -> int:
        """Runs one request alone, to its end. Returns how many of its tokens were cached."""
        self.scheduler.add_request(request)
        admitted: dict[str, int] = {}
        while self.scheduler.running or request.request_id not in admitted:
            step, answer = self.plan()
            admitted |= {new.req_id: new.num_computed_tokens for new in step.scheduled_new_reqs}
            self.finish(step, answer)
        return admitted[request.request_id]


def _group(kind: str, block_size: int) -> Any:
    page = {"block_size": block_size, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    state = {"block_size": block_size, "shapes": ((1, 1),), "dtypes": (torch.float32,)}
    window, chunk = 2 * block_size, 3 * block_size
    if hasattr(caches, "KVCacheGroupSpec"):  # 0.32
        spec = {
            "full": caches.FullAttentionSpec(**page),
            "sliding": caches.SlidingWindowSpec(**page, sliding_window=window),
            "chunked": caches.ChunkedLocalAttentionSpec(**page, attention_chunk_size=chunk),
            "mamba": caches.MambaSpec(**state, mamba_cache_mode="align"),
        }[kind]
        return caches.KVCacheGroupSpec([kind], spec)
    attention = caches.AttentionSpec(**page)
    layer = {
        "full": managers.FullAttentionManager.layer_config(attention),
        "sliding": managers.SlidingWindowManager.layer_config(attention, sliding_window=window),
        "chunked": managers.ChunkedLocalAttentionManager.layer_config(
            attention, attention_chunk_size=chunk
        ),
        "mamba": managers.MambaManager.layer_config(
            caches.MambaSpec(**state), enable_prefix_caching=True
        ),
    }[kind]
    return caches.KVCacheGroup.from_layers({kind: layer})
