"""Choosing the next token."""

import secrets
from dataclasses import dataclass

import torch

from safekv.embedded.protocol import Request

_GREEDY_BELOW = 1e-5
_MIN_LOGPROB = -9999.0  # JSON has no infinity.


@dataclass(frozen=True, slots=True, repr=False)
class Choice:
    token_id: int
    logprob: float
    likeliest: list[tuple[int, float]]


class Sampler:
    def __init__(self, request: Request) -> None:
        self._request = request
        seed = secrets.randbits(63) if request.seed is None else request.seed
        self._generator = torch.Generator().manual_seed(seed)

    def choose(self, logits: torch.Tensor) -> Choice:
        """Log-probabilities are the model's own, before temperature and `top_p`."""
        token_id = self._draw(logits)
        logprobs = logits.log_softmax(-1).clamp(min=_MIN_LOGPROB)
        values, token_ids = logprobs.topk(self._request.num_logprobs or 0)
        likeliest = list(zip(token_ids.tolist(), values.tolist(), strict=True))
        return Choice(token_id, float(logprobs[token_id]), likeliest)

    def _draw(self, logits: torch.Tensor) -> int:
        temperature, top_p = self._request.temperature, self._request.top_p
        if temperature < _GREEDY_BELOW:
            return int(logits.argmax())
        weights = (logits / temperature).softmax(-1)
        if top_p < 1:
            ranked, order = weights.sort(descending=True)
            num_kept = int((ranked.cumsum(0) < top_p).sum()) + 1
            weights[order[num_kept:]] = 0
        return int(torch.multinomial(weights, 1, generator=self._generator))
