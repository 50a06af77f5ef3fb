"""Spreads a fixed number of second looks over accounts: the water-filling of KVGov's ORIGAMI.

A prober who knows the coverage picks the account with the most value left unwatched, `value * (1 -
coverage)`. The best defence brings that figure down to one level for every account above it.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping

from scheduler.tree import Node, PrefixTree
from serving_hooks.blocks import Model


def draw_second_looks(tree: PrefixTree, budget: float) -> Iterator[tuple[Model, list[Node]]]:
    """Promoted texts to judge again, each as its nodes.

    An account's value at risk is the promoted blocks that it voted for, times the voters of each.
    """
    values = Counter[str]()
    longest: dict[str, list[tuple[Model, list[Node]]]] = {}
    for model in tree.roots:
        for path in tree.promoted_paths(model):
            node = path[-1]
            going_on = [child.voters for child in node.children.values() if child.is_promoted]
            for account in node.voters:
                values[account] += (node.stop - node.start) * len(node.voters)
                if not any(account in voters for voters in going_on):
                    longest.setdefault(account, []).append((model, path))
    # A prober who could foresee the looks would avoid them.
    lottery = random.SystemRandom()
    # One random start and even steps: each account gets its chance, and the budget is exact.
    position = lottery.random()
    for account, chance in water_fill(values, budget).items():
        if (position := position + chance) >= 1:
            position -= 1
            lengths = [path[-1].stop for _, path in longest[account]]
            yield from lottery.choices(longest[account], lengths)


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
