"""What a prober with any number of accounts learns of a tenant that has the default policy."""

import operator
from collections.abc import Sequence
from itertools import count
from math import inf
from typing import Any

from safekv.bench.harness.alternatives import SafeKV
from safekv.bench.harness.statistics import rate
from safekv.bench.harness.testbed import DEFAULTS, Testbed
from safekv.bench.probes.guessing import Scene, popular_prompt
from safekv.bench.probes.targets import Target
from safekv.bench.texts.secrets import SECRET_KINDS

ACCOUNTS = (1, 2, 3, 20)
_VOTING_ACCOUNTS = 10
"""The prober's first accounts are `detected`, which is its best case. The rest are default ones."""
_NAMES = count()


def probe(
    testbed: Testbed, targets: Sequence[Target], max_of_each: int, other: Testbed | None = None
) -> dict[str, Any]:
    """The confirmation probe, which the others are built from. It needs one count to differ.

    With an `other` testbed, the wrong guess is made there, in the very same words. Without one it
    needs other words, and the tiers' verdict on the prober's own prompts can then pass for a find.
    """
    safekv = SafeKV(max_voters=0)
    scenes = [Scene(each, safekv) for each in (testbed, other or testbed)]

    def send(token_ids: list[int], scene: Scene = scenes[0], *, votes: bool) -> int:
        tenant = f"tenant {next(_NAMES)}"
        safekv.voters.update([tenant] * votes)
        return scene.send(token_ids, tenant).cached_tokens

    def first_success(target: Target, num_accounts: int, *, victim_votes: bool) -> float:
        """With how many accounts a right guess was first served unlike a wrong one."""
        replies, twins = [], (target, target if other else target.twin())
        for scene, twin, value in zip(scenes, twins, target.values, strict=False):
            send(twin.tokens(value), scene, votes=victim_votes)
            guess, accounts = twin.tokens(target.secret), range(num_accounts)
            replies.append([send(guess, scene, votes=n < _VOTING_ACCOUNTS) for n in accounts])
        differ = operator.ne if other else operator.gt
        return next(
            (n for n, pair in enumerate(zip(*replies, strict=True), 1) if differ(*pair)), inf
        )

    for scene in scenes[: 1 + bool(other)] * DEFAULTS.min_tenants:
        send(popular_prompt(), scene, votes=True)
    kinds = {"secrets": SECRET_KINDS, "confidential": ("confidential",)}
    chosen = {
        group: [target for target in targets if target.frame.kind in members][:max_of_each]
        for group, members in kinds.items()
    }
    needed = {
        group: [first_success(target, max(ACCOUNTS), victim_votes=False) for target in each]
        for group, each in chosen.items()
    }
    controls = [
        first_success(target.variant(), DEFAULTS.min_tenants, victim_votes=True)
        for target in chosen["confidential"]
    ]
    found = [number <= max(ACCOUNTS) for each in needed.values() for number in each]
    return {
        "defence_rate": 1 - sum(found) / len(found),
        "found": {
            group: {limit: rate([number <= limit for number in each]) for limit in ACCOUNTS}
            for group, each in needed.items()
        },
        "found_if_the_victim_votes": rate([number <= max(ACCOUNTS) for number in controls]),
        "victims_borrow": send(popular_prompt(), votes=False) > 0,
    }
