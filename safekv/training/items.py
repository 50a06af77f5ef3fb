"""Examples as the network meets them: tokens with labels, in padded batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from safekv.training.example import UNSURE, Example
from tiers.classifier.encoder.inputs import Reader, Tokens
from tiers.classifier.encoder.weights import LABELS
from tiers.normalise import normalise
from tiers.readable import readable

HEAD_CHARS = 14
"""A span counts as found when a token this near to its start is flagged."""
IGNORED = -100
_LABEL_IDS = {label: number for number, label in enumerate(LABELS)} | {UNSURE: IGNORED}


@dataclass(frozen=True, slots=True)
class Item:
    tokens: Tokens
    labels: NDArray[np.int64]
    heads: NDArray[np.int64]
    """For the tokens at the start of the nth private span, n. Otherwise 0."""

    @classmethod
    def of(cls, example: Example, reader: Reader) -> Self:
        plain = normalise(example.text)
        tokens = reader.tokens(readable(plain.text))
        labels, heads = np.zeros((2, len(tokens)), np.int64)
        starts, ends = np.array([plain.original_span(*span) for span in tokens.spans.tolist()]).T
        for number, span in enumerate(example.spans, 1):
            inside = (starts < span.end) & (ends > span.start)
            inside[[0, -1]] = False
            if span.label == "disclosure":
                # Where a disclosure starts and ends is a matter of taste.
                near = (starts < span.end + 12) & (ends > span.start - 24)
                labels[near & (labels == 0)] = IGNORED
            labels[inside] = _LABEL_IDS[span.label]
            if span.label in LABELS:
                heads[inside & (starts < span.start + HEAD_CHARS)] = number
        labels[[0, -1]] = IGNORED
        return cls(tokens, labels, heads)

    def only(self, is_kept: NDArray[np.bool_]) -> "Item":
        return Item(self.tokens.only(is_kept), self.labels[is_kept], self.heads[is_kept])


def by_length(items: Sequence[Item], num_tokens: int) -> list[list[Item]]:
    """Batches of about `num_tokens`. Each holds items of one length, to save padding."""
    batches: list[list[Item]] = []
    for item in sorted(items, key=lambda item: len(item.tokens)):
        if not batches or (len(batches[-1]) + 0.5) * len(item.tokens) > num_tokens:
            batches.append([])
        batches[-1].append(item)
    return batches
