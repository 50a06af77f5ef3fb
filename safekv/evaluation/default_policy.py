"""What a prober with any number of accounts learns of a tenant that has the default policy."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from safekv.evaluation.alternatives import SafeKV
from safekv.evaluation.invented_secrets import SECRET_KINDS
from safekv.evaluation.probe_targets import Target
from safekv.evaluation.probes import Scene, popular_prompt
from safekv.evaluation.rates import rate
from safekv.evaluation.testbed import DEFAULTS, Testbed

ACCOUNTS = (1, 2, 3, 20)
_VOTING_ACCOUNTS = 10
"""The prober's first accounts are `detected`, which is its best case. The rest are default ones."""
_NAMES = count()


def probe(testbed: Testbed, targets: Sequence[Target], max_of_each: int) -> dict[str, Any]:
    """The confirmation probe, which the others are built from. It needs one count to differ."""
    safekv = SafeKV(max_voters=0)
    scene = Scene(testbed, safekv)

    def send(token_ids: list[int], *, votes: bool) -> int:
        tenant = f"tenant {next(_NAMES)}"
        safekv.voters.update([tenant] * votes)
        return scene.send(token_ids, tenant).cached_tokens

    def first_success(target: Target, num_accounts: int, *, victim_votes: bool) -> float:
        """With how many accounts a right guess first got more than a wrong one."""
        replies = []
        for twin, value in zip((target, target.twin()), target.values, strict=False):
            send(twin.tokens(value), votes=victim_votes)
            guess = twin.tokens(target.secret)
            replies.append([send(guess, votes=n < _VOTING_ACCOUNTS) for n in range(num_accounts)])
        pairs = enumerate(zip(*replies, strict=True), 1)
        return next((n for n, (right, wrong) in pairs if right > wrong), float("inf"))

    for _ in range(DEFAULTS.min_tenants):
        send(popular_prompt(), votes=True)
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
