"""Trains the reviewer, on the stretches that the finished stages find hard."""

import random
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from safekv.training.descent import Descent, Pass
from safekv.training.items import Item, by_length
from safekv.training.losses import head_losses
from safekv.training.mixture import Mixture
from safekv.training.pools import pools
from tiers.classifier.encoder.base_model import LARGE, Weights
from tiers.classifier.encoder.focus import focus
from tiers.classifier.encoder.inputs import Reader
from tiers.classifier.encoder.network import Batch
from tiers.classifier.encoder.onnx_runtime import OnnxRuntime
from tiers.classifier.encoder.review_network import LowRankLinear, ReviewNetwork
from tiers.classifier.encoder.stages import SKIM_VOTE, Floats, private_odds

TOKENS_PER_PASS = 300
SPEED = 5
"""Times the learning rate. A change of low rank needs larger steps than a whole matrix."""
SUSPECT_ABOVE = -3.0
EASY_MARGIN = 1.5
EASY_SHARE = 0.4
"""Of the examples that the stages get right by that margin, the share that is trained on."""


class ReviewTrainer:
    def __init__(
        self, network: ReviewNetwork, stages: Weights, mixture: Mixture, seed: int, threads: int
    ) -> None:
        self._network = network
        self._rng = random.Random(seed)
        self._mixture = mixture
        self._reader = Reader()
        self._stages = OnnxRuntime(stages, self._reader.vectors, 1)
        self._vectors = LARGE.word_embeddings()
        self._descent = Descent(network, {}, threads)
        if _has_bfloat16(network.head.weight.device):
            for part in network.modules():
                if isinstance(part, LowRankLinear):
                    part.weight.data = part.weight.bfloat16()

    def train(self, steps: int, learning_rate: float) -> Iterator[float]:
        """Yields the loss after each step."""
        return self._descent.train(self._loss, self._passes(), steps, SPEED * learning_rate)

    def _loss(self, items: list[Item], batch: Batch) -> Tensor:
        return head_losses(self._network(batch), items, 1).sum()

    def _passes(self) -> Iterator[Pass]:
        # Not an attribute: that would be a cycle, and keep the worker alive after training.
        for pool in pools(self._mixture, self._reader, self._hard_stretches):
            batches = by_length(pool, TOKENS_PER_PASS)
            self._rng.shuffle(batches)
            for items in batches:
                tokens = [item.tokens for item in items]
                yield items, Batch.of(tokens, self._vectors, like=self._network.head.weight)

    def _hard_stretches(self, pool: list[Item]) -> list[Item]:
        """The skim and the screen stand in for all three stages, at half the cost."""
        chosen = []
        for item, odds in zip(pool, self._stages.skim([i.tokens for i in pool]), strict=True):
            is_kept = _suspects(odds, item.labels > 0)
            stretch, votes = item.only(is_kept), odds[is_kept]
            if votes.max() > SUSPECT_ABOVE:
                ((logits, _),) = self._stages.screen([stretch.tokens])
                votes = SKIM_VOTE * votes + (1 - SKIM_VOTE) * private_odds(logits)
            if _margin(stretch, votes) < EASY_MARGIN or self._rng.random() < EASY_SHARE:
                chosen.append(stretch.only(_suspects(votes, stretch.heads > 0)))
        return chosen


def _suspects(odds: Floats, is_private: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The likeliest token counts in any case: the stages know their clean training text by heart,
    and would suspect the same place in new text."""
    return focus((odds >= min(SUSPECT_ABOVE, odds[1:-1].max())) | is_private)


def _margin(item: Item, odds: Floats) -> float:
    """By how much the worst span, or the worst token away from any, is on the right side of 0."""
    spans = [odds[item.heads == number].max() for number in set(item.heads) - {0}]
    is_near_span = np.convolve(item.labels > 0, np.ones(5))[2:-2] > 0
    worst_alarm = odds[(item.labels == 0) & ~is_near_span].max(initial=-np.inf)
    return float(min([-worst_alarm, *spans]))


def _has_bfloat16(device: torch.device) -> bool:
    """Where the hardware has it, it multiplies more than twice as fast. Elsewhere it is slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
