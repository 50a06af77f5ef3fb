"""The network in torch, for training and for GPUs. `onnx_runtime.py` has it for CPUs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tiers.classifier.encoder.base_model import HEADS, SMALL, HubEncoder, Weights
from tiers.classifier.encoder.inputs import HINTS, MAX_TOKENS, Tokens
from tiers.classifier.encoder.weights import LABELS, SCREEN_LAYERS, SKIM_DILATIONS, SKIM_WIDTH

_CERTAIN = 20


def tensors_of(weights: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in weights.items()}


def trained_weights(network: nn.Module) -> Weights:
    return {name: tensor.detach().cpu().numpy() for name, tensor in network.named_parameters()}


def padded(rows: Sequence[NDArray[Any]], device: torch.device) -> Tensor:
    """The rows as one tensor, with zeros after the shorter ones, sent to `device` in one copy."""
    table = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
    for place, row in zip(table, rows, strict=True):
        place[: len(row)] = row
    return torch.from_numpy(table).to(device, non_blocking=True)


class Batch(NamedTuple):
    vectors: Tensor
    hints: dict[str, Tensor]
    places: Tensor
    is_token: Tensor

    @classmethod
    def of(
        cls, texts: Sequence[Tokens], vectors: NDArray[np.float32] | Tensor, like: Tensor
    ) -> Self:
        """Padded, and on the device and in the precision of `like`."""
        rows = [
            np.stack([text.ids, text.places, np.ones_like(text.ids), *text.hints.values()], 1)
            for text in texts
        ]
        ids, places, is_token, *hints = padded(rows, like.device).unbind(-1)
        words = (
            vectors[ids]
            if isinstance(vectors, Tensor)
            else torch.tensor(vectors[ids.cpu().numpy()])
        )
        return cls(words.to(like), dict(zip(HINTS, hints, strict=True)), places, is_token.bool())


class Hints(nn.ModuleDict):
    def __init__(self, width: int, spread: float) -> None:
        super().__init__({name: nn.Embedding(size, width) for name, size in HINTS.items()})
        for table in self.parameters():
            table.data *= spread

    def forward(self, batch: Batch) -> Tensor:
        return torch.stack([table(batch.hints[name]) for name, table in self.items()]).sum(0)


class Skim(nn.Module):
    """Gives each token the log-odds that it is near something private."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Linear(SMALL.width, SKIM_WIDTH)
        self.hints = Hints(SKIM_WIDTH, 0.3)
        self.layers = nn.ModuleList(nn.Linear(3 * SKIM_WIDTH, SKIM_WIDTH) for _ in SKIM_DILATIONS)
        self.genre = nn.Linear(SKIM_WIDTH, SKIM_WIDTH)
        self.head = nn.Linear(SKIM_WIDTH, 1)

    def forward(self, batch: Batch) -> Tensor:
        vectors = functional.layer_norm(batch.vectors, (SMALL.width,), eps=SMALL.norm_epsilon)
        states = self.words(vectors) + self.hints(batch)
        is_token = batch.is_token[..., None]
        for layer, step in zip(self.layers, SKIM_DILATIONS, strict=True):
            wide = functional.pad(states * is_token, (0, 0, step, step))
            trios = (wide[:, : -2 * step], wide[:, step:-step], wide[:, 2 * step :])
            found = functional.relu(layer(torch.cat(trios, -1))) * is_token
            states = states + found
            if step == SKIM_DILATIONS[1]:
                states = states + self.genre(found.amax(1, keepdim=True))
        odds: Tensor = self.head(states)[..., 0]
        return odds


class Layer(nn.Module):
    def __init__(self, base: HubEncoder) -> None:
        super().__init__()
        self.qkv = nn.Linear(base.width, 3 * base.width)
        self.mix = nn.Linear(base.width, base.width)
        self.mix_norm = nn.LayerNorm(base.width, base.norm_epsilon)
        self.up = nn.Linear(base.width, 4 * base.width)
        self.down = nn.Linear(4 * base.width, base.width)
        self.down_norm = nn.LayerNorm(base.width, base.norm_epsilon)

    def forward(self, states: Tensor, is_token: Tensor) -> Tensor:
        qkv = self.qkv(states)
        query, key, value = qkv.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(query, key, value, is_token[:, None, None])
        states = self.mix_norm(states + self.mix(seen.transpose(1, 2).flatten(2)))
        result: Tensor = self.down_norm(states + self.down(functional.gelu(self.up(states))))
        return result


def new_head(base: HubEncoder) -> nn.Linear:
    head = nn.Linear(base.width, len(LABELS))
    head.bias.data[0] = 4  # Nearly all tokens are clear.
    return head


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.skim = Skim()
        self.positions = nn.Embedding(MAX_TOKENS, SMALL.width)
        self.hints = Hints(SMALL.width, 0)
        self.norm = nn.LayerNorm(SMALL.width, SMALL.norm_epsilon)
        self.layers = nn.ModuleList(Layer(SMALL) for _ in range(SMALL.num_layers))
        self.screen_head = new_head(SMALL)
        self.head = new_head(SMALL)

    @classmethod
    def of(cls, weights: Weights) -> Self:
        """With no weights: the hub's layers, under a new skim and new heads."""
        network = cls()
        start = weights or SMALL.weights(MAX_TOKENS)
        network.load_state_dict(tensors_of(start), strict=bool(weights))
        return network

    def screen(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The screen's logits, and the states from which `finish` goes on."""
        states = self.norm(batch.vectors + self.positions(batch.places) + self.hints(batch))
        for layer in self.layers[:SCREEN_LAYERS]:
            states = layer(states, batch.is_token)
        return self.screen_head(states), states

    def last(self, states: Tensor, is_token: Tensor) -> Tensor:
        """The last head's logits, from the screen's states."""
        for layer in self.layers[SCREEN_LAYERS:]:
            states = layer(states, is_token)
        logits: Tensor = self.head(states)
        return logits

    def finish(self, states: Tensor, kept: Sequence[NDArray[np.bool_]]) -> Tensor:
        """The last head's logits for the tokens that `focus` kept. The others are clear."""
        is_kept = padded(kept, states.device)
        logits = states.new_zeros((*is_kept.shape, len(LABELS)))
        logits[..., 0] = _CERTAIN
        if lengths := [int(row.sum()) for row in kept if row.any()]:
            rows = states[is_kept].split(lengths)
            is_token = pad_sequence([is_kept.new_ones(length) for length in lengths], True)
            logits[is_kept] = self.last(pad_sequence(list(rows), True), is_token)[is_token]
        return logits
