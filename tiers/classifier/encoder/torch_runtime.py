"""The stages in torch, for GPUs: in half precision, and batched by length.

A copy from the GPU waits for all work before it. So a stage queues all its batches, and then makes
one copy. The word vectors and the screen's states never leave the device.
"""

from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tiers.classifier.encoder.base_model import Weights
from tiers.classifier.encoder.inputs import Tokens
from tiers.classifier.encoder.network import Batch, Network, padded
from tiers.classifier.encoder.stages import Floats
from tiers.classifier.scorer import batches


@dataclass(frozen=True, slots=True)
class _States:
    """One text's states, as rows of a table that is on the device."""

    table: Tensor
    rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, is_kept: NDArray[np.bool_]) -> "_States":
        return _States(self.table, self.rows[is_kept])


class _Layout:
    """Texts in padded batches, and each text's rows in the table that joins those batches."""

    def __init__(self, texts: Sequence[Sized], batch_size: int) -> None:
        self.batches = list(batches(texts, batch_size))
        rows, start = {}, 0
        for batch in self.batches:
            for number in batch:
                rows[number] = start + np.arange(len(texts[number]))
                start += len(texts[batch[-1]])
        self.rows = [rows[number] for number in range(len(texts))]

    def to_cpu(self, outputs: Sequence[Tensor]) -> list[Floats]:
        """Each text's part of the batches' outputs."""
        if not outputs:
            return []
        table = _table(outputs).float().cpu().numpy()
        return [table[rows] for rows in self.rows]


def _table(outputs: Sequence[Tensor]) -> Tensor:
    return torch.cat([output.flatten(0, 1) for output in outputs])


class TorchRuntime:
    def __init__(self, weights: Weights, vectors: Floats, device: str, batch_size: int) -> None:
        precision = torch.float32 if device == "cpu" else torch.float16
        self._network = Network.of(weights).to(device, precision).requires_grad_(False)
        self._vectors = (
            vectors if device == "cpu" else torch.tensor(vectors, dtype=precision).to(device)
        )
        self._batch_size = batch_size

    def skim(self, texts: Sequence[Tokens]) -> list[Floats]:
        layout = _Layout(texts, self._batch_size)
        return layout.to_cpu([self._network.skim(self._batch(texts, b)) for b in layout.batches])

    def screen(self, texts: Sequence[Tokens]) -> list[tuple[Floats, _States]]:
        if not texts:
            return []
        layout = _Layout(texts, self._batch_size)
        outputs = (self._network.screen(self._batch(texts, batch)) for batch in layout.batches)
        logits, states = zip(*outputs, strict=True)
        table = _table(states)
        each_text = zip(layout.to_cpu(logits), layout.rows, strict=True)
        return [(one, _States(table, rows)) for one, rows in each_text]

    def finish(self, states: Sequence[_States]) -> list[Floats]:
        """`states` must come from one call of `screen`."""
        layout, logits = _Layout(states, self._batch_size), []
        for batch in layout.batches:
            table, rows = states[0].table, [states[number].rows for number in batch]
            is_token = padded([np.ones(len(one), bool) for one in rows], table.device)
            logits.append(self._network.last(table[padded(rows, table.device)], is_token))
        return layout.to_cpu(logits)

    def _batch(self, texts: Sequence[Tokens], numbers: Sequence[int]) -> Batch:
        return Batch.of([texts[n] for n in numbers], self._vectors, like=self._network.head.weight)
