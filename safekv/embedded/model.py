"""A Hugging Face causal model, with its KV as one tensor for each block."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicCache, DynamicLayer

from safekv.embedded.settings import CacheSettings, EmbeddedSettings
from safekv.embedded.stores import BlockStore, DiskStore
from safekv.pretrained import load_pretrained


class CausalModel:
    """A block's tensor has one row for each token: every layer's keys and values, side by side."""

    def __init__(self, settings: EmbeddedSettings) -> None:
        self.name = settings.model
        self.block_size = settings.block_size
        self.device = _choose_device(settings.device)
        transformers.logging.disable_progress_bar()
        config = load_pretrained(transformers.AutoConfig, self.name)
        if not _has_full_attention(config):
            raise self._unsuitable()
        self.tokenizer = load_pretrained(transformers.AutoTokenizer, self.name)
        # Most CPUs are slow in half precision.
        dtype = torch.float32 if self.device.type == "cpu" else "auto"
        network = load_pretrained(transformers.AutoModelForCausalLM, self.name, dtype=dtype)
        self._network = network.to(self.device).eval()
        parameters = inspect.signature(network.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        # transformers renamed it in the course of version 5.
        self._past_name = "cache" if "cache" in parameters else "past_key_values"

        self.vocabulary_size: int = network.get_input_embeddings().num_embeddings
        self.max_context_tokens = min(settings.max_context_tokens, *_context_limits(config))
        ends = network.generation_config.eos_token_id
        self.end_tokens = {self.tokenizer.eos_token_id, *(ends if type(ends) is list else [ends])}

        probe = DynamicCache()
        self.forward([0] * self.block_size, probe)
        if probe.get_seq_length() != self.block_size:
            raise self._unsuitable()
        self._shapes = [(tensor.shape[1], tensor.shape[3]) for tensor in _tensors(probe)]
        self.sample_block = self.block_at(probe, 0)

    @torch.inference_mode()
    def forward(self, token_ids: Sequence[int], past: DynamicCache) -> torch.Tensor:
        """Adds the tokens to `past`, and returns the logits of the next one."""
        inputs = torch.tensor([token_ids], device=self.device)
        output = self._network(inputs, use_cache=True, **{self._past_name: past}, **self._options)
        logits: torch.Tensor = output.logits[0, -1].float().cpu()
        return logits

    @torch.inference_mode()
    def resume(self, blocks: list[torch.Tensor]) -> DynamicCache:
        """A working copy, so that no request writes to a tensor that another may read."""
        if not blocks:
            return DynamicCache(config=self._network.config)
        columns = torch.cat(blocks).split([heads * width for heads, width in self._shapes], dim=1)
        tensors = [
            column.unflatten(1, shape).transpose(0, 1).unsqueeze(0)
            for column, shape in zip(columns, self._shapes, strict=True)
        ]
        return DynamicCache(zip(tensors[::2], tensors[1::2], strict=True))

    @torch.inference_mode()
    def block_at(self, past: DynamicCache, position: int) -> torch.Tensor:
        tokens = slice(position * self.block_size, (position + 1) * self.block_size)
        columns = [tensor[0, :, tokens].transpose(0, 1).flatten(1) for tensor in _tensors(past)]
        return torch.cat(columns, dim=1)

    def make_stores(self, settings: CacheSettings) -> list[BlockStore]:
        """One for each tier that is on, the device first."""
        sample, size = self.sample_block, self.sample_block.nbytes

        def to_bytes(block: torch.Tensor) -> bytes:
            return block.cpu().view(torch.uint8).numpy().tobytes()

        def from_bytes(raw: bytes) -> torch.Tensor:
            return torch.frombuffer(bytearray(raw), dtype=sample.dtype).view(sample.shape)

        stores = [BlockStore(settings.device_bytes, size, lambda block: block.to(self.device))]
        if settings.host_bytes >= size:
            stores.append(BlockStore(settings.host_bytes, size, lambda block: block.cpu()))
        if settings.disk_bytes >= size and (folder := settings.disk_folder):
            try:
                stores.append(DiskStore(settings.disk_bytes, size, folder, to_bytes, from_bytes))
            except OSError as error:
                raise ValueError(f"cannot keep KV in {folder}: {error.strerror}") from None
        return stores

    def _unsuitable(self) -> ValueError:
        return ValueError(
            f"{self.name} is not a causal model with full attention in every layer, so its KV "
            "cannot be reused block by block"
        )


def count_tokens(past: Any) -> int:
    """How many all layers hold. After a fault in mid-step they differ."""
    return int(min((layer.get_seq_length() for layer in past.layers), default=0))


def _tensors(past: Any) -> list[torch.Tensor]:
    return [tensor for layer in past.layers for tensor in (layer.keys, layer.values)]


def _has_full_attention(config: Any) -> bool:
    try:
        layers = DynamicCache(config=config).layers
    except (AttributeError, KeyError):
        return False
    return not config.is_encoder_decoder and all(type(layer) is DynamicLayer for layer in layers)


def _context_limits(config: Any) -> list[int]:
    config = config.get_text_config(decoder=True)
    limits = [getattr(config, "max_position_embeddings", None) or 2**31]
    rope = getattr(config, "rope_parameters", None) or {}
    # Past this length LongRoPE rotates all keys anew, so cached ones would no longer fit.
    if rope.get("rope_type") == "longrope":
        limits.append(rope.get("original_max_position_embeddings", limits[0]))
    return limits


def _choose_device(setting: str) -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"the engine's device is {setting}, but torch finds no such GPU")
    return device
