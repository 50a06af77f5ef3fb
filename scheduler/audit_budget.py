"""Spreads a fixed number of second looks over accounts: the water-filling of KVGov's ORIGAMI.

A prober who knows the coverage picks the account with the most value left unwatched, `value * (1 -
coverage)`. The best defence brings that figure down to one level for every account above it.
"""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from scheduler.prefix_tree import Node
from scheduler.request import Request


def draw_second_looks(promoted: Iterable[Node], budget: float) -> Iterator[Request]:
    """An account's value at risk is its promoted blocks, times the tenants who use each."""
    stakes: dict[str, Counter[Request]] = {}
    for node in promoted:
        for account in node.votes:
            stake = stakes.setdefault(account, Counter())
            stake[node.votes.newest(account)] += (node.stop - node.start) * len(node.holders)
    values = {account: stake.total() for account, stake in stakes.items()}
    # A prober who could foresee the looks would avoid them.
    lottery = random.SystemRandom()
    # One random start and even steps: each account gets its chance, and the budget is exact.
    position = lottery.random()
    for account, chance in water_fill(values, budget).items():
        if (position := position + chance) >= 1:
            position -= 1
            yield from lottery.choices(list(stakes[account]), list(stakes[account].values()))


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
