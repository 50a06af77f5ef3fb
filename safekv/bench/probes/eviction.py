"""The eviction probe: fill the cache, and see which shared text is still there.

If borrowing kept a shared text in the cache, the one that is left would be the one that a tenant
uses. The control stops pinning, to show that the probe would find it.
"""

from itertools import count
from random import Random
from typing import Any, NamedTuple

from safekv.bench.harness.alternatives import ORDINARY_TOKENS
from safekv.bench.harness.detector import salt
from safekv.bench.harness.statistics import rate
from safekv.bench.harness.testbed import DEFAULTS, Testbed
from safekv.bench.texts.prose import clean_text
from safekv.bench.workloads.requests import encode
from serving_hooks.scope import Policy

POOL_BLOCKS = 1024
MAX_TRIALS = 7
"""The guesses of so many victims of each kind fit in that cache's reserve, with the control's."""
_CONTROL_TRIALS, _NUM_GUESSES, _GUESS_BLOCKS = 3, 4, 2
_FILLER_TOKENS = 2048
_KINDS = ("declared", "promoted")
_NAMES = count()


class _Trial(NamedTuple):
    """The cached tokens of each guess, before and after the cache has turned over."""

    before: list[int]
    after: list[int]
    sent: int
    """Which guess the victim sent."""

    @property
    def is_found(self) -> bool:
        return [n for n, tokens in enumerate(self.after) if tokens] == [self.sent]


def probe(testbed: Testbed, num_trials: int) -> dict[str, Any]:
    """Needs a cache of `POOL_BLOCKS`. It leaves the testbed with pinning off."""
    draw = Random(0)
    pinned = _run(testbed, draw, num_trials)
    testbed.stop_pinning()
    control = _run(testbed, draw, _CONTROL_TRIALS)
    # Any count that moves is a leak, whether or not it points at the victim's text.
    defended = {kind: rate([one.after == one.before for one in pinned[kind]]) for kind in _KINDS}
    return {
        "defence_rate": min(each["rate"] for each in defended.values()),
        "defended": defended,
        "found_without_pinning": {k: rate([one.is_found for one in control[k]]) for k in _KINDS},
        "every_guess_was_lent": all(all(one.before) for each in pinned.values() for one in each),
    }


def _run(testbed: Testbed, draw: Random, num_trials: int) -> dict[str, list[_Trial]]:
    """So many victims of each kind, over one turnover of the cache."""

    def send(token_ids: list[int], policy: Policy = Policy.BORROWS) -> int:
        [sample] = testbed.serve([(salt(f"account {next(_NAMES)}", policy), token_ids)])
        return sample.cached_tokens

    def share(is_declared: bool) -> list[int]:
        """Colluding voters send every guess. A declared one they send too seldom to promote it."""
        text = f"Topic {next(_NAMES)}. {clean_text(draw, 1000)}"
        token_ids = encode(text)[: _GUESS_BLOCKS * testbed.block_size + 16]
        if is_declared:
            testbed.declare(f"guess {next(_NAMES)}", token_ids)
        for _ in range(DEFAULTS.min_tenants - is_declared):
            send(token_ids, Policy.DETECTED)
        return token_ids

    def fill(share_of_pool: float) -> None:
        for _ in range(round(share_of_pool * POOL_BLOCKS * testbed.block_size / _FILLER_TOKENS)):
            send(draw.choices(ORDINARY_TOKENS, k=_FILLER_TOKENS))

    kinds = [kind for kind in _KINDS for _ in range(num_trials)]
    guesses = [[share(kind == "declared") for _ in range(_NUM_GUESSES)] for kind in kinds]
    testbed.wait()
    before = [list(map(send, each)) for each in guesses]
    fill(0.6)
    sent = [draw.randrange(_NUM_GUESSES) for _ in guesses]
    for each, number in zip(guesses, sent, strict=True):
        send([*each[number], *encode(" What should I do next?")])
    fill(0.6)
    trials = list(map(_Trial, before, [list(map(send, each)) for each in guesses], sent))
    return {kind: [t for t, k in zip(trials, kinds, strict=True) if k == kind] for kind in _KINDS}
