"""The stages in torch, for GPUs: in half precision, and batched by length."""

from collections.abc import Callable, Iterable, Sequence, Sized
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tiers.classifier.encoder.base_model import Weights
from tiers.classifier.encoder.inputs import Tokens
from tiers.classifier.encoder.network import Batch, Network
from tiers.classifier.encoder.stages import Floats
from tiers.classifier.scorer import batches

_Input = TypeVar("_Input", bound=Sized)


class TorchRuntime:
    def __init__(self, weights: Weights, vectors: Floats, device: str) -> None:
        precision = torch.float32 if device == "cpu" else torch.float16
        self._network = Network.of(weights).to(device, precision).requires_grad_(False)
        self._vectors = vectors

    def skim(self, texts: Sequence[Tokens]) -> list[Floats]:
        rows = _in_batches(texts, lambda some: [self._network.skim(self._batch(some))])
        return [_floats(odds) for (odds,) in rows]

    def screen(self, texts: Sequence[Tokens]) -> list[tuple[Floats, Tensor]]:
        rows = _in_batches(texts, lambda some: self._network.screen(self._batch(some)))
        return [(_floats(logits), states) for logits, states in rows]

    def finish(self, states: Sequence[Tensor]) -> list[Floats]:
        def run(some: list[Tensor]) -> list[Tensor]:
            kept = [np.ones(len(row), bool) for row in some]
            return [self._network.finish(pad_sequence(some, True), kept)]

        return [_floats(logits) for (logits,) in _in_batches(states, run)]

    def _batch(self, texts: Sequence[Tokens]) -> Batch:
        return Batch.of(texts, self._vectors, like=self._network.head.weight)


def _in_batches(
    inputs: Sequence[_Input], run: Callable[[list[_Input]], Iterable[Tensor]]
) -> list[list[Tensor]]:
    """For each input, its row of each of `run`'s outputs, without the padding."""
    rows: list[list[Tensor]] = [[] for _ in inputs]
    for numbers in batches(range(len(inputs)), lambda number: len(inputs[number])):
        for output in run([inputs[number] for number in numbers]):
            for number, row in zip(numbers, output, strict=True):
                rows[number].append(row[: len(inputs[number])])
    return rows


def _floats(tensor: Tensor) -> Floats:
    return tensor.float().cpu().numpy()
