"""The default model behind the classifier: int8 on a CPU, half precision on a GPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tiers.classifier.device import choose_device
from tiers.classifier.encoder.inputs import MAX_TOKENS, Reader, Tokens
from tiers.classifier.encoder.stages import Runtime, Scored, score_tokens
from tiers.classifier.encoder.weights import LABELS, SHIPPED, read_weights
from tiers.classifier.languages import UNTRAINED_LABEL, untrained_spans
from tiers.classifier.scorer import EDGE_SHARE, Mark
from tiers.settings import ClassifierSettings


class _Text(NamedTuple):
    text: str
    tokens: Tokens


class EncoderScorer:
    def __init__(self, settings: ClassifierSettings) -> None:
        weights = read_weights(Path(settings.model) if settings.model else SHIPPED)
        self._reader = Reader()
        self._runtime: Runtime
        if (device := choose_device(settings.device)) == "cpu":
            from tiers.classifier.encoder.onnx_runtime import OnnxRuntime

            self._runtime = OnnxRuntime(weights, self._reader.vectors, settings.threads)
        else:
            from tiers.classifier.encoder.torch_runtime import TorchRuntime

            self._runtime = TorchRuntime(weights, self._reader.vectors, device, settings.batch_size)

    def encode(self, text: str) -> _Text | None:
        tokens = self._reader.tokens(text)
        return _Text(text, tokens) if len(tokens) <= MAX_TOKENS else None

    def score(self, texts: Sequence[_Text], lows: Sequence[float]) -> list[list[Mark]]:
        results = score_tokens(self._runtime, [text.tokens for text in texts])
        return [
            _marks(scored, low * EDGE_SHARE) + self._language_doubts(text.text, low)
            for text, scored, low in zip(texts, results, lows, strict=True)
        ]

    def _language_doubts(self, text: str, low: float) -> list[Mark]:
        spans = untrained_spans(text, self._reader.dictionary.is_common)
        return [Mark(*span, low, UNTRAINED_LABEL) for span in spans]


def _marks(scored: Scored | None, floor: float) -> list[Mark]:
    if scored is None:
        return []
    tokens, scores, labels = scored
    starts, ends = tokens.spans.T
    return [
        Mark(int(starts[n]), int(ends[n]), float(scores[n]), LABELS[labels[n]])
        for n in np.flatnonzero((scores >= floor) & (ends > starts))
    ]
