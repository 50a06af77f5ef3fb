"""The default model behind the classifier: int8 on a CPU, half precision on a GPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from tiers.classifier.device import choose_device
from tiers.classifier.encoder.inputs import MAX_TOKENS, Reader, Tokens
from tiers.classifier.encoder.review import Reviewer, reviewed
from tiers.classifier.encoder.stages import Runtime, Scored, score_tokens
from tiers.classifier.encoder.weights import LABELS, SHIPPED, read_weights
from tiers.classifier.scorer import EDGE_SHARE, Mark
from tiers.settings import ClassifierSettings

# Greek letters stand alone in formulas, so it takes a word of them.
_OTHER = r"[\p{L}--[\p{Latin}\p{Han}\p{Common}]]"
_UNTRAINED_SCRIPT = regex.compile(
    rf"(?:{_OTHER}(?<!\p{{Greek}}).{{0,2}}?{_OTHER}|\p{{Greek}}(?:\p{{L}}?\p{{Greek}}){{2}})"
    rf"(?:.{{0,24}}?{_OTHER})*",
    regex.V1 | regex.DOTALL,
)


class _Text(NamedTuple):
    text: str
    tokens: Tokens


class EncoderScorer:
    def __init__(self, settings: ClassifierSettings) -> None:
        weights = read_weights(Path(settings.model) if settings.model else SHIPPED)
        self._reader = Reader()
        self._runtime: Runtime
        self._reviewer: Reviewer | None
        reviews = settings.review and weights.reviewer
        if (device := choose_device(settings.device)) == "cpu":
            from tiers.classifier.encoder.onnx_runtime import OnnxReviewer, OnnxRuntime

            self._runtime = OnnxRuntime(weights.stages, self._reader.vectors, settings.threads)
            self._reviewer = OnnxReviewer(weights.reviewer, settings.threads) if reviews else None
        else:
            from tiers.classifier.encoder.torch_runtime import TorchReviewer, TorchRuntime

            self._runtime = TorchRuntime(weights.stages, self._reader.vectors, device)
            self._reviewer = TorchReviewer(weights.reviewer, device) if reviews else None

    def encode(self, text: str) -> _Text | None:
        tokens = self._reader.tokens(text)
        return _Text(text, tokens) if len(tokens) <= MAX_TOKENS else None

    def score(self, texts: Sequence[_Text], lows: Sequence[float]) -> list[list[Mark]]:
        results = score_tokens(self._runtime, [text.tokens for text in texts])
        if self._reviewer:
            results = reviewed(self._reviewer, results)
        return [
            _marks(scored, low * EDGE_SHARE) + _script_doubts(text.text, low)
            for text, scored, low in zip(texts, results, lows, strict=True)
        ]


def _marks(scored: Scored | None, floor: float) -> list[Mark]:
    if scored is None:
        return []
    tokens, scores, labels = scored
    starts, ends = tokens.spans.T
    return [
        Mark(int(starts[n]), int(ends[n]), float(scores[n]), LABELS[labels[n]])
        for n in np.flatnonzero((scores >= floor) & (ends > starts))
    ]


def _script_doubts(text: str, low: float) -> list[Mark]:
    """The model's silence about a script that it never saw is no clearance."""
    found = () if text.isascii() else _UNTRAINED_SCRIPT.finditer(text)
    return [Mark(*match.span(), low, "untrained_script") for match in found]
