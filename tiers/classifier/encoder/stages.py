"""Takes texts through the model's three stages, each dearer than the last, and joins their votes.

The skim reads every token. The screen reads the stretches that the skim suspects, and the last
layers read what is still suspect then.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tiers.classifier.encoder.focus import focus
from tiers.classifier.encoder.inputs import Tokens
from tiers.classifier.stopwatch import in_model

Floats = NDArray[np.float32]

# These are log-odds, and do not follow `low`. Were the stretches to change with it, so would the
# scores, and a stricter threshold could clear more.
SKIM_CLEARS_BELOW = -5.0
SCREEN_CLEARS_BELOW = -3.0
LAST_CLEARS_BELOW = -3.0

# The stages err in different places, so their votes together beat the last one alone.
SKIM_VOTE, SCREEN_VOTE, LAST_VOTE = 0.3, 0.3, 0.4


class Runtime(Protocol):
    def skim(self, texts: Sequence[Tokens]) -> Sequence[Floats]:
        """Each token's log-odds of being near a private span."""

    def screen(self, texts: Sequence[Tokens]) -> Sequence[tuple[Floats, Any]]:
        """Each token's logits of `LABELS`, and its state, in an array that a mask can index."""

    def finish(self, states: Sequence[Any]) -> Sequence[Floats]:
        """Each token's logits of `LABELS`."""


class Scored(NamedTuple):
    """The tokens that went through all stages. The others are clear."""

    tokens: Tokens
    scores: Floats
    labels: NDArray[np.intp]


class _Stretch(NamedTuple):
    tokens: Tokens
    votes: Floats
    states: Any = None


def score_tokens(runtime: Runtime, texts: Sequence[Tokens]) -> list[Scored | None]:
    """An overflow in half precision gives NaN, which every comparison here takes as private."""
    skimmed: dict[int, _Stretch] = {}
    with in_model:
        all_odds = runtime.skim(texts)
    for number, odds in enumerate(all_odds):
        if (is_kept := focus(~(odds < SKIM_CLEARS_BELOW))).any():
            skimmed[number] = _Stretch(texts[number].only(is_kept), SKIM_VOTE * odds[is_kept])

    screened: dict[int, _Stretch] = {}
    with in_model:
        results = runtime.screen([stretch.tokens for stretch in skimmed.values()])
    for (number, stretch), (logits, states) in zip(skimmed.items(), results, strict=True):
        odds = private_odds(logits)
        # The screen stands in for the vote that is still to come.
        foreseen = stretch.votes + (SCREEN_VOTE + LAST_VOTE) * odds
        if (is_kept := focus(~(foreseen < SCREEN_CLEARS_BELOW))).any():
            votes = (stretch.votes + SCREEN_VOTE * odds)[is_kept]
            screened[number] = _Stretch(stretch.tokens.only(is_kept), votes, states[is_kept])

    scored: list[Scored | None] = [None] * len(texts)
    with in_model:
        finished = runtime.finish([stretch.states for stretch in screened.values()])
    for (number, stretch), logits in zip(screened.items(), finished, strict=True):
        odds = private_odds(logits)
        votes = stretch.votes + LAST_VOTE * odds
        # The skim only points near a span, so the last layers say where it starts and ends.
        scores = (1 + np.tanh(votes / 2)) / 2 * ~(odds < LAST_CLEARS_BELOW)
        scored[number] = Scored(
            stretch.tokens, np.nan_to_num(scores, nan=1), 1 + logits[:, 1:].argmax(1)
        )
    return scored


def private_odds(logits: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        odds: Floats = np.logaddexp.reduce(logits[:, 1:], 1) - logits[:, 0]
    return odds
