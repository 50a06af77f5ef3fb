"""The network that training starts from, when it starts afresh."""

import torch
from safetensors import safe_open

from tiers.encoder.base_model import base_file
from tiers.encoder.inputs import MAX_TOKENS
from tiers.encoder.network import Network
from tiers.encoder.weights import NUM_LAYERS

_BASE_NAMES = {
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}


def pretrained() -> Network:
    """The first layers of the base encoder, with a new skim and new heads."""
    network = Network()
    with safe_open(base_file("model.safetensors"), "pt") as file:
        get = file.get_tensor
        positions = get("embeddings.position_embeddings.weight")[:MAX_TOKENS]
        state = {"positions.weight": positions + get("embeddings.token_type_embeddings.weight")[0]}
        for part in ("weight", "bias"):
            state[f"norm.{part}"] = get(f"embeddings.LayerNorm.{part}")
            for n in range(NUM_LAYERS):
                layer = f"encoder.layer.{n}"
                qkv = [get(f"{layer}.attention.self.{x}.{part}") for x in ("query", "key", "value")]
                state[f"layers.{n}.qkv.{part}"] = torch.cat(qkv)
                for ours, theirs in _BASE_NAMES.items():
                    state[f"layers.{n}.{ours}.{part}"] = get(f"{layer}.{theirs}.{part}")
    network.load_state_dict(state, strict=False)
    for head in (network.screen_head, network.head):
        head.bias.data[0] = 4  # Nearly all tokens are clear.
    return network
