"""Trains the three stages. It spends its steps on the hard examples.

Examples pass through the stages as they do in use. The skim learns from all of them. The layers
learn from the stretches that the skim suspects, and mostly from those that the screen gets wrong.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from safekv.training.descent import PASSES_PER_STEP, Descent, Pass
from safekv.training.items import Item, by_length
from safekv.training.losses import head_losses, skim_losses
from safekv.training.mixture import Mixture
from safekv.training.pools import pools
from tiers.classifier.encoder.base_model import SMALL
from tiers.classifier.encoder.focus import focus
from tiers.classifier.encoder.inputs import Reader
from tiers.classifier.encoder.network import Batch, Network

EXTRA_SKIM_POOLS = 1
"""For each pool that goes on to the layers. A token costs the skim a fortieth as much."""
TOKENS_PER_PASS = 300
EASY_SHARE = 0.04
"""Of the examples that the screen already gets right, the share that is trained on."""
SKIM_SUSPECT_ABOVE = 0.15
SCREEN_SUSPECT_ABOVE = 0.25
NOISE = 0.3
"""Added to word vectors, as a share of their spread, so that phrases are not learnt by heart."""
_NOISE_ROWS = 8192

# Parts with no pretraining learn faster.
_SPEEDS = {"skim": 15, "hints": 5, "screen_head": 5, "head": 5}


class Trainer:
    def __init__(
        self, network: Network, mixture: Mixture, seed: int, threads: int, batch: int = 1
    ) -> None:
        self._network = network
        self._rng = random.Random(seed)
        self._reader = Reader()
        self._pools = pools(mixture, self._reader, batch, threads)
        self._pass_tokens = batch * TOKENS_PER_PASS
        # Drawing new noise for every pass would take a tenth of the time.
        self._noise = NOISE * torch.randn(_NOISE_ROWS, SMALL.width).to(network.head.weight)
        # A GPU takes its work from one queue, so more threads would only contend.
        is_on_gpu = network.head.weight.is_cuda
        self._descent = Descent(network, _SPEEDS, 1 if is_on_gpu else threads)

    def train(self, steps: int, learning_rate: float) -> Iterator[float]:
        """Yields the loss after each step."""
        return self._descent.train(self._layers_loss, self._hard_passes(), steps, learning_rate)

    def _hard_passes(self) -> Iterator[Pass]:
        while True:
            for _ in range(EXTRA_SKIM_POOLS):
                self._skim(next(self._pools))
            passes = self._passes(self._skim(next(self._pools)), self._pass_tokens)
            items = [item for items, _ in passes for item in items]
            losses = chain.from_iterable(self._descent.threads.map(self._screen_losses, passes))
            hard = [
                item
                for item, loss in zip(items, losses, strict=True)
                if self._rng.random() < max(EASY_SHARE, 1.2 * loss**1.5)
            ]
            yield from self._passes(hard, self._pass_tokens)

    def _skim(self, pool: Sequence[Item]) -> list[Item]:
        """Trains the skim, and returns what it passes on or should have passed on."""
        passes = self._passes(pool, 2 * self._pass_tokens)
        suspects: dict[int, list[Item]] = {}

        def loss(items: list[Item], batch: Batch) -> Tensor:
            odds = self._network.skim(batch)
            kept = _kept(odds.sigmoid(), SKIM_SUSPECT_ABOVE, items)
            suspects[id(items)] = [i.only(k) for i, k in zip(items, kept, strict=True) if k.any()]
            return skim_losses(odds, items).sum()

        for first in range(0, len(passes), PASSES_PER_STEP):
            self._descent.update(self._network.skim, loss, passes[first : first + PASSES_PER_STEP])
        return [item for items, _ in passes for item in suspects[id(items)]]

    @torch.no_grad()
    def _screen_losses(self, one: Pass) -> list[float]:
        """These cost a ninth of a training pass, and tell which examples are worth one."""
        items, batch = one
        return head_losses(self._network.screen(batch)[0], items, 1).tolist()

    def _layers_loss(self, items: list[Item], batch: Batch) -> Tensor:
        first, states = self._network.screen(batch)
        kept = _kept(1 - first.softmax(-1)[..., 0], SCREEN_SUSPECT_ABOVE, items)
        last = self._network.finish(states, kept)
        return (head_losses(last, items, 1.5) + 0.5 * head_losses(first, items, 3)).sum()

    def _passes(self, items: Sequence[Item], num_tokens: int) -> list[Pass]:
        passes = []
        for some in by_length(items, num_tokens):
            batch = Batch.of(
                [i.tokens for i in some], self._reader.vectors, self._network.head.weight
            )
            spread = batch.vectors.norm(dim=-1, keepdim=True) / SMALL.width**0.5
            noise = self._noise[torch.randint(_NOISE_ROWS, spread.shape[:2])]
            batch.vectors.addcmul_(spread, noise)
            passes.append((some, batch))
        self._rng.shuffle(passes)
        return passes


def _kept(scores: Tensor, above: float, items: Sequence[Item]) -> list[NDArray[np.bool_]]:
    """What a stage suspects, and all that it should have suspected."""
    return [
        focus((row[: len(item.labels)] > above) | (item.labels > 0))
        for row, item in zip(scores.detach().cpu().numpy(), items, strict=True)
    ]
