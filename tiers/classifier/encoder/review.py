"""Gives the stages' close calls to the reviewer, which knows more and costs five times as much."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from tiers.classifier.encoder.focus import focus
from tiers.classifier.encoder.inputs import Tokens
from tiers.classifier.encoder.stages import Floats, Scored, private_odds

# As with the stages' thresholds, these do not follow `low`. Reviews of lower scores would take up
# to a fifth of the time, and changed no held-out verdict.
CLOSE_FROM, CLOSE_TO = 0.15, 0.95
REVIEW_VOTE = 0.2
_SAME_SPAN_TOKENS = 3

Reviewer = Callable[[Sequence[Tokens]], Sequence[Floats]]
"""Gives each token's logits of `LABELS`."""


def reviewed(reviewer: Reviewer, results: Sequence[Scored | None]) -> list[Scored | None]:
    cases = [
        (number, scored, is_kept)
        for number, scored in enumerate(results)
        if scored and (is_kept := focus(_close_calls(scored.scores))).any()
    ]
    opinions = reviewer([scored.tokens.only(is_kept) for _, scored, is_kept in cases])
    revised = list(results)
    for (number, scored, is_kept), logits in zip(cases, opinions, strict=True):
        scores = scored.scores.copy()
        scores[is_kept] = _joined(scores[is_kept], private_odds(logits))
        revised[number] = scored._replace(scores=scores)
    return revised


def _close_calls(scores: Floats) -> NDArray[np.bool_]:
    """Only those before the first sure span, since sharing ends there in any case."""
    is_close = scores > CLOSE_FROM
    is_sure = scores[1:-1] >= CLOSE_TO
    if is_sure.any():
        is_close[max(0, 1 + is_sure.argmax() - _SAME_SPAN_TOKENS) :] = False
    return is_close


def _joined(scores: Floats, review_odds: Floats) -> Floats:
    """A weighted mean of log-odds. The reviewer has no vote on what the stages are sure of."""
    close = scores.clip(CLOSE_FROM, CLOSE_TO)
    votes = (1 - REVIEW_VOTE) * np.log(close / (1 - close)) + REVIEW_VOTE * review_odds
    return np.where(close == scores, np.nan_to_num((1 + np.tanh(votes / 2)) / 2, nan=1), scores)
