"""The training loop. It is built for a CPU: it spends its steps on the examples that are hard."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from safekv.training.example import UNSURE, Example
from safekv.training.mixture import Mixture
from tiers.encoder.base_model import base_file
from tiers.encoder.focus import focus
from tiers.encoder.inputs import MAX_TOKENS, Reader, Tokens
from tiers.encoder.network import Batch, Network
from tiers.encoder.weights import LABELS, NUM_LAYERS, Weights
from tiers.normalise import normalise
from tiers.readable import readable

TOKENS_PER_PASS = 420
PASSES_PER_STEP = 3
"""A pass holds examples of one length, to save padding. A step mixes lengths, and so genres."""
POOL_SIZE = 384
EASY_SHARE = 0.04
"""Of the examples that the first head already gets right, the share that is trained on."""
SUSPECT_ABOVE = 0.28
HEAD_CHARS = 14
"""A span counts as found when a token this near to its start is flagged."""
_IGNORED = -100
_LABEL_IDS = {label: number for number, label in enumerate(LABELS)} | {UNSURE: _IGNORED}

_BASE_NAMES = {
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}


@dataclass(frozen=True, slots=True)
class _Item:
    tokens: Tokens
    labels: NDArray[np.int64]
    heads: NDArray[np.int64]
    """For the tokens at the start of the nth private span, n. Otherwise 0."""


def pretrained() -> Network:
    """The first layers of the base encoder, under new heads."""
    network = Network()
    with safe_open(base_file("model.safetensors"), "pt") as file:
        get = file.get_tensor
        positions = get("embeddings.position_embeddings.weight")[:MAX_TOKENS]
        state = {
            "positions.weight": positions + get("embeddings.token_type_embeddings.weight")[0],
            "shapes.weight": torch.zeros_like(network.shapes.weight),
            "gaps.weight": torch.zeros_like(network.gaps.weight),
        }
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


class Trainer:
    def __init__(self, network: Network, mixture: Mixture, seed: int) -> None:
        self._network = network
        self._mixture = mixture
        self._rng = random.Random(seed)
        self._reader = Reader()

    def weights(self) -> Weights:
        return {name: tensor.cpu().numpy() for name, tensor in self._network.state_dict().items()}

    def train(self, steps: int, learning_rate: float) -> Iterator[float]:
        """Yields the loss after each step."""
        named = dict(self._network.named_parameters())
        is_new = {
            name: name.startswith(("shapes", "gaps", "screen_head", "head")) for name in named
        }
        groups = [
            {"params": [named[n] for n in named if not is_new[n]], "lr": learning_rate},
            {"params": [named[n] for n in named if is_new[n]], "lr": 5 * learning_rate},
        ]
        optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        warm_steps = min(40, steps // 10) + 1
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / warm_steps, 1, 1.5 * (1 - step / steps))
        )
        passes = self._passes()
        for _ in range(steps):
            total = 0.0
            group = [next(passes) for _ in range(PASSES_PER_STEP)]
            for items in group:
                batch = self._batch(items)
                first, states = self._network.screen(batch)
                last = self._network.finish(states, _worth_a_second_look(first, items))
                loss = (_losses(last, items, 1.5) + _losses(first, items, 2.5)).sum()
                loss = loss / sum(map(len, group))
                loss.backward()
                total += loss.item()
            torch.nn.utils.clip_grad_norm_(named.values(), 1)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            yield total

    def _batch(self, items: Sequence[_Item]) -> Batch:
        tokens = [item.tokens for item in items]
        return Batch.of(tokens, self._reader.vectors, like=self._network.head.weight)

    def _passes(self) -> Iterator[list[_Item]]:
        while True:
            drawn = (self._item(self._mixture.draw()) for _ in range(POOL_SIZE))
            pool = [item for item in drawn if 2 < len(item.tokens) <= MAX_TOKENS]
            passes = _by_length([item for items in _by_length(pool) for item in self._hard(items)])
            self._rng.shuffle(passes)
            yield from passes

    @torch.no_grad()
    def _hard(self, items: list[_Item]) -> list[_Item]:
        """The first head costs a ninth of a training pass, and tells which are worth one."""
        losses = _losses(self._network.screen(self._batch(items))[0], items, 1).tolist()
        chances = (max(EASY_SHARE, 1.2 * loss**1.5) for loss in losses)
        return [item for item, p in zip(items, chances, strict=True) if self._rng.random() < p]

    def _item(self, example: Example) -> _Item:
        plain = normalise(example.text)
        tokens = self._reader.tokens(readable(plain.text))
        starts, ends = np.array([plain.original_span(*span) for span in tokens.spans.tolist()]).T
        labels, heads = np.zeros((2, len(tokens)), np.int64)
        for number, span in enumerate(example.spans, 1):
            inside = (starts < span.end) & (ends > span.start)
            inside[[0, -1]] = False
            if span.label == "disclosure":
                # Where a disclosure starts and ends is a matter of taste.
                near = (starts < span.end + 12) & (ends > span.start - 24)
                labels[near & (labels == 0)] = _IGNORED
            labels[inside] = _LABEL_IDS[span.label]
            if span.label in LABELS:
                heads[inside & (starts < span.start + HEAD_CHARS)] = number
        labels[[0, -1]] = _IGNORED
        return _Item(tokens, labels, heads)


def _worth_a_second_look(logits: Tensor, items: Sequence[_Item]) -> list[NDArray[np.bool_]]:
    """What the first head would pass on, more leniently than in use, and all that it should."""
    scores = 1 - logits.detach().softmax(-1)[..., 0].cpu().numpy()
    return [
        focus((row[: len(item.labels)] > SUSPECT_ABOVE) | (item.labels > 0))
        for row, item in zip(scores, items, strict=True)
    ]


def _by_length(items: Sequence[_Item]) -> list[list[_Item]]:
    passes: list[list[_Item]] = []
    for item in sorted(items, key=lambda item: len(item.tokens)):
        if not passes or (len(passes[-1]) + 0.5) * len(item.tokens) > TOKENS_PER_PASS:
            passes.append([])
        passes[-1].append(item)
    return passes


def _losses(logits: Tensor, items: Sequence[_Item], miss_cost: float) -> Tensor:
    """For each example, what decides sharing: its worst false alarm and its worst miss.

    The mean over tokens is added, to teach the labels and where spans end.
    """

    def padded(rows: list[NDArray[np.int64]], filler: int) -> Tensor:
        tensors = [torch.from_numpy(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, filler).to(logits.device)

    labels = padded([item.labels for item in items], _IGNORED)
    heads = padded([item.heads for item in items], 0)
    per_token = functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
    odds = logits[..., 1:].logsumexp(-1) - logits[..., 0]

    # Next to a span, a flag is an imprecise edge and not a false alarm.
    near_span = functional.max_pool1d((labels != 0).float()[:, None, 1:], 3, 1, 1)[:, 0] > 0
    is_clear = (labels == 0) & ~(functional.pad(near_span, (1, 0)) & (heads > 0).any(1, True))
    alarm = functional.softplus(odds.masked_fill(~is_clear, -30).amax(1))
    best = odds.new_full((len(items), int(heads.max()) + 2), 30)
    best = best.scatter_reduce(1, heads, odds, "amax", include_self=False)
    miss = functional.softplus(-best[:, 1:].amin(1))

    is_private = labels > 0
    inside = (per_token * is_private).sum(1) / is_private.sum(1).clamp(min=1)
    outside = (per_token * ~is_private).sum(1) / 20
    return 0.5 * (alarm + miss_cost * miss + inside + outside)
