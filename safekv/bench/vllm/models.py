"""Small models of random weights, one for each layout of KV cache that vLLM's CPU build runs.

It fails on Mamba layers. Convolutions keep their state in the same way.
"""

from pathlib import Path
from typing import Any

_WINDOW = 128
_SMALLEST: dict[str, Any] = {
    "vocab_size": 49_152,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
    # Wide, so that the output depends on the whole prompt.
    "initializer_range": 0.1,
}
LAYOUTS: dict[str, dict[str, Any]] = {
    "sliding": {
        "model_type": "gemma3_text",
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": _WINDOW,
        "head_dim": 64,
    },
    "windows": {"model_type": "mistral", "sliding_window": _WINDOW},
    "chunked": {
        "model_type": "llama4_text",
        "no_rope_layers": [1, 0],
        "attention_chunk_size": _WINDOW,
        "moe_layers": [],
        "interleave_moe_layer_step": 0,
        "intermediate_size_mlp": 256,
        "head_dim": 64,
    },
    "convolution": {
        "model_type": "lfm2",
        "layer_types": ["conv", "full_attention"],
        "conv_dim": 128,
        "block_dim": 128,
    },
}


def save_model(folder: Path, layout: str, repeats: int = 1, **sizes: int) -> int:
    """Two layers, `repeats` times. Returns how many weights the layers have."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    fields: dict[str, Any] = (
        _SMALLEST | LAYOUTS[layout] | sizes | {"num_hidden_layers": 2 * repeats}
    )
    for name in fields.keys() & {"layer_types", "no_rope_layers"}:
        fields[name] = fields[name] * repeats
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**fields))
    model.save_pretrained(folder)
    return int(model.num_parameters(exclude_embeddings=True))
