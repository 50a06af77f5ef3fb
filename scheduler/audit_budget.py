"""Spreads a fixed number of second looks over accounts: the water-filling of KVGov's ORIGAMI.

A prober who knows the coverage picks the account with the most value left unwatched, `value * (1 -
coverage)`. The best defence brings that figure down to one level for every account above it.
"""

import math
from collections.abc import Mapping


def water_fill(values_at_risk: Mapping[str, float], budget: float) -> dict[str, float]:
    """Each account's chance of a look, from 0 to 1.

    The chances add up to `budget`, or to less if that covers all accounts with anything at risk.
    """
    if not all(math.isfinite(x) and x >= 0 for x in (budget, *values_at_risk.values())):
        raise ValueError("the budget and each value at risk must be finite and not negative")
    level = _level(sorted(filter(None, values_at_risk.values()), reverse=True), budget)
    return {
        account: 1 - level / value if value > level else 0.0
        for account, value in values_at_risk.items()
    }


def _level(descending: list[float], budget: float) -> float:
    """With the top n accounts watched, `sum(1 - level / value) = budget` gives the level."""
    level, sum_of_inverses = 0.0, 0.0
    for count, value in enumerate(descending, 1):
        if value <= level:
            break
        sum_of_inverses += 1 / value
        level = max(count - budget, 0) / sum_of_inverses
    return level
