"""The reviewer in torch: the large encoder's layers, with trained changes of low rank."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tiers.classifier.encoder.base_model import LARGE, Weights
from tiers.classifier.encoder.inputs import MAX_TOKENS
from tiers.classifier.encoder.network import Batch, Hints, Layer, new_head, tensors_of
from tiers.classifier.encoder.weights import REVIEW_RANK


class LowRankLinear(nn.Module):
    """Multiplies by `weight + left @ right`, in the precision of `weight`, which is not trained."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.left = nn.Parameter(torch.zeros(outputs, REVIEW_RANK))
        self.right = nn.Parameter(torch.randn(REVIEW_RANK, inputs) / inputs**0.5)

    def forward(self, states: Tensor) -> Tensor:
        states, bias, left, right = (
            tensor.to(self.weight) for tensor in (states, self.bias, self.left, self.right)
        )
        change = functional.linear(functional.linear(states, right), left)
        return functional.linear(states, self.weight, bias) + change


class ReviewNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.positions = nn.Buffer(torch.empty(MAX_TOKENS, LARGE.width))
        self.hints = Hints(LARGE.width, 0)
        self.norm = nn.LayerNorm(LARGE.width, LARGE.norm_epsilon)
        self.layers = nn.ModuleList(Layer(LARGE, LowRankLinear) for _ in range(LARGE.num_layers))
        self.head = new_head(LARGE)

    @classmethod
    def of(cls, weights: Weights) -> Self:
        """With no weights: the hub's layers unchanged, under a new head."""
        network, start = cls(), LARGE.weights(MAX_TOKENS) | weights
        start["positions"] = start.pop("positions.weight")
        network.load_state_dict(tensors_of(start), strict=bool(weights), assign=True)
        return network

    def forward(self, batch: Batch) -> Tensor:
        states = self.norm(batch.vectors + self.positions[batch.places]) + self.hints(batch)
        for layer in self.layers:
            states = layer(states, batch.is_token)
        logits: Tensor = self.head(states)
        return logits
