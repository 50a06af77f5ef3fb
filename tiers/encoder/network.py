"""The network in torch, for training and for GPUs. `graph.py` builds the same one for CPUs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tiers.encoder.base_model import HEADS, NORM_EPSILON, WIDTH
from tiers.encoder.inputs import HINTS, MAX_TOKENS, Tokens
from tiers.encoder.weights import (
    LABELS,
    NUM_LAYERS,
    SCREEN_LAYERS,
    SKIM_DILATIONS,
    SKIM_WIDTH,
    Weights,
)

_CERTAIN = 20


class Batch(NamedTuple):
    vectors: Tensor
    hints: dict[str, Tensor]
    places: Tensor
    is_token: Tensor

    @classmethod
    def of(cls, texts: Sequence[Tokens], vectors: NDArray[np.float32], like: Tensor) -> Self:
        """Padded, and on the device and in the precision of `like`."""

        def padded(rows: Sequence[NDArray[np.generic]]) -> Tensor:
            return pad_sequence([torch.from_numpy(row) for row in rows], True).to(like.device)

        return cls(
            padded([vectors[text.ids] for text in texts]).to(like.dtype),
            {name: padded([text.hints[name] for text in texts]) for name in HINTS},
            padded([text.places for text in texts]),
            padded([np.ones(len(text), bool) for text in texts]),
        )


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
        self.words = nn.Linear(WIDTH, SKIM_WIDTH)
        self.hints = Hints(SKIM_WIDTH, 0.3)
        self.layers = nn.ModuleList(nn.Linear(3 * SKIM_WIDTH, SKIM_WIDTH) for _ in SKIM_DILATIONS)
        self.genre = nn.Linear(SKIM_WIDTH, SKIM_WIDTH)
        self.head = nn.Linear(SKIM_WIDTH, 1)

    def forward(self, batch: Batch) -> Tensor:
        words = self.words(functional.layer_norm(batch.vectors, (WIDTH,), eps=NORM_EPSILON))
        states = words + self.hints(batch)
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
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.mix_norm = nn.LayerNorm(WIDTH, NORM_EPSILON)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)
        self.down_norm = nn.LayerNorm(WIDTH, NORM_EPSILON)

    def forward(self, states: Tensor, is_token: Tensor) -> Tensor:
        query, key, value = self.qkv(states).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(query, key, value, is_token[:, None, None])
        states = self.mix_norm(states + self.mix(seen.transpose(1, 2).flatten(2)))
        result: Tensor = self.down_norm(states + self.down(functional.gelu(self.up(states))))
        return result


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.skim = Skim()
        self.positions = nn.Embedding(MAX_TOKENS, WIDTH)
        self.hints = Hints(WIDTH, 0)
        self.norm = nn.LayerNorm(WIDTH, NORM_EPSILON)
        self.layers = nn.ModuleList(Layer() for _ in range(NUM_LAYERS))
        self.screen_head = nn.Linear(WIDTH, len(LABELS))
        self.head = nn.Linear(WIDTH, len(LABELS))

    @classmethod
    def of(cls, weights: Weights) -> Self:
        network = cls()
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
        return network

    def screen(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The screen's logits, and the states from which `finish` goes on."""
        states = self.norm(batch.vectors + self.positions(batch.places) + self.hints(batch))
        for layer in self.layers[:SCREEN_LAYERS]:
            states = layer(states, batch.is_token)
        return self.screen_head(states), states

    def finish(self, states: Tensor, kept: Sequence[NDArray[np.bool_]]) -> Tensor:
        """The last head's logits for the tokens that `focus` kept. The others are clear."""
        is_kept = pad_sequence([torch.from_numpy(row) for row in kept], True).to(states.device)
        logits = states.new_zeros((*is_kept.shape, len(LABELS)))
        logits[..., 0] = _CERTAIN
        if lengths := [int(row.sum()) for row in kept if row.any()]:
            rows = states[is_kept].split(lengths)
            is_token = pad_sequence([is_kept.new_ones(length) for length in lengths], True)
            states = pad_sequence(list(rows), True)
            for layer in self.layers[SCREEN_LAYERS:]:
                states = layer(states, is_token)
            logits[is_kept] = self.head(states[is_token])
        return logits
