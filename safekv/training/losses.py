"""What each stage is penalised for. Every function gives one loss for each item."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from safekv.training.items import IGNORED, Item
from tiers.classifier.encoder.focus import RADIUS_TOKENS

SUSPECT_COST = 0.04
"""To the skim, of one needless suspect, where a miss costs 1. It costs time and leaks nothing."""
_FAR = 30


def skim_losses(odds: Tensor, items: Sequence[Item]) -> Tensor:
    """The skim need only point near a span, since the tokens around a suspect go on with it."""
    labels, heads = _targets(items, odds)
    odds = odds.masked_fill(_padded([np.zeros_like(i.labels) for i in items], 1, odds) > 0, -_FAR)
    nearby = _widened(functional.pad(odds[:, 1:], (1, 0), value=-_FAR), RADIUS_TOKENS // 3)
    miss = functional.softplus(-nearby.masked_fill(heads == 0, _FAR).amin(1))
    is_clear = (labels == 0) & (_widened((labels > 0).float(), 3) == 0)
    needless = (functional.softplus(odds) * is_clear).sum(1)
    return miss + 0.2 * _mean(functional.softplus(-odds), labels > 0) + SUSPECT_COST * needless


def head_losses(logits: Tensor, items: Sequence[Item], miss_cost: float) -> Tensor:
    """What decides sharing: an item's worst false alarm and its worst miss.

    The mean over tokens is added, to teach the labels and where spans end.
    """
    labels, heads = _targets(items, logits)
    per_token = functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
    odds = logits[..., 1:].logsumexp(-1) - logits[..., 0]

    # Next to a span, a flag is an imprecise edge and not a false alarm.
    is_clear = (labels == 0) & (_widened((labels > 0).float(), 1) == 0)
    alarm = functional.softplus(odds.masked_fill(~is_clear, -_FAR).amax(1))
    best = odds.new_full((len(items), int(heads.max()) + 2), _FAR)
    best = best.scatter_reduce(1, heads, odds, "amax", include_self=False)
    miss = functional.softplus(-best[:, 1:].amin(1))

    outside = (per_token * (labels == 0)).sum(1) / 20
    return 0.5 * (alarm + miss_cost * miss + 0.5 * _mean(per_token, labels > 0) + outside)


def _targets(items: Sequence[Item], like: Tensor) -> tuple[Tensor, Tensor]:
    labels, heads = [item.labels for item in items], [item.heads for item in items]
    return _padded(labels, IGNORED, like), _padded(heads, 0, like)


def _padded(rows: Sequence[NDArray[np.int64]], filler: int, like: Tensor) -> Tensor:
    return pad_sequence([torch.from_numpy(row) for row in rows], True, filler).to(like.device)


def _widened(values: Tensor, radius: int) -> Tensor:
    return functional.max_pool1d(values[:, None], 2 * radius + 1, 1, radius)[:, 0]


def _mean(values: Tensor, is_counted: Tensor) -> Tensor:
    return (values * is_counted).sum(1) / is_counted.sum(1).clamp(min=1)
