"""Rates, ratios and ROC-AUC, each with its 95% interval."""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

_Z = 1.96
_RESAMPLES = 1000


def rate(outcomes: Sequence[bool]) -> dict[str, Any]:
    """With Wilson's interval, which stays honest at 0 and 1."""
    if not (n := len(outcomes)):
        return {"rate": None, "interval": [0, 1], "n": 0}
    share = sum(outcomes) / n
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    radius = _Z * sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return {"rate": share, "interval": _rounded(centre - radius, centre + radius), "n": n}


def auc(right_seconds: Sequence[float], wrong_seconds: Sequence[float]) -> float:
    """The chance that a right guess is answered sooner than a wrong one."""
    return float((1 + np.sign(np.subtract.outer(wrong_seconds, right_seconds)).mean()) / 2)


def paired_auc(pairs: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """From the times of one right and one wrong guess each. The bootstrap draws whole pairs."""
    if not pairs:
        return {"auc": None, "interval": [0, 1], "n": 0}
    resamples = np.random.default_rng(0).choice(np.array(pairs), (_RESAMPLES, len(pairs)))
    low, high = np.quantile([auc(*resample.T) for resample in resamples], [0.025, 0.975])
    return {"auc": auc(*zip(*pairs, strict=True)), "interval": _rounded(low, high), "n": len(pairs)}


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> dict[str, Any]:
    """The ratio of two means over the same requests. The bootstrap draws whole pairs."""
    pairs = np.column_stack((ours, theirs))
    draw = np.random.default_rng(0)
    sums = np.array([draw.choice(pairs, len(pairs)).sum(axis=0) for _ in range(_RESAMPLES)])
    low, high = np.quantile(sums[:, 0] / sums[:, 1], [0.025, 0.975])
    return {"ratio": sum(ours) / sum(theirs), "interval": _rounded(low, high)}


def _rounded(*bounds: float) -> list[float]:
    return [round(abs(float(bound)), 4) for bound in bounds]
