"""What a prober learns from sharing an engine with a borrower, which computes and evicts less.

A victim sends either the prober's guess or another text of the same length. The prober knows the
moment. It times a short request of its own, and counts how many of its own blocks were evicted.
"""

from collections.abc import Sequence
from itertools import count
from random import Random
from typing import Any

from safekv.bench.harness.alternatives import ORDINARY_TOKENS, Routed
from safekv.bench.harness.detector import salt
from safekv.bench.harness.statistics import paired_auc
from safekv.bench.harness.testbed import Testbed
from safekv.bench.probes.eviction import POOL_BLOCKS
from safekv.bench.texts.prose import clean_text
from safekv.bench.workloads.requests import encode
from serving_hooks.scope import Policy

PREFIX_TOKENS = 1024
OTHER_REQUESTS = {"quiet": 0, "busy": 6}
"""How many other tenants' requests arrive with the victim's. Each has up to twice its length."""
_QUESTION_TOKENS, _OWN_PROMPT_BLOCKS, _SPARE_BLOCKS = 40, 96, 8
_NAMES = count()


def probe(testbed: Testbed, num_pairs: int) -> dict[str, Any]:
    """The ROC-AUC of each signal, by load and by whether the guess is a shared prefix.

    Needs a cache of `POOL_BLOCKS` in which nothing is pinned yet.
    """
    scene = _Scene(testbed)
    result: dict[str, Any] = {}
    for load, num_others in OTHER_REQUESTS.items():
        for kind in ("shared", "not_shared"):
            pairs = [scene.pair(kind == "shared", num_others) for _ in range(num_pairs)]
            result.setdefault(load, {})[kind] = {
                signal: paired_auc([(right[signal], wrong[signal]) for right, wrong in pairs])
                for signal in ("own_time", "own_evictions")
            }
    return result


class _Scene:
    def __init__(self, testbed: Testbed) -> None:
        self._testbed, self._draw, size = testbed, Random(0), testbed.block_size
        # Sharing ends a word before the text does, and so within the block after the prefix.
        self._shared = encode(clean_text(self._draw, 8 * PREFIX_TOKENS))[: PREFIX_TOKENS + 16]
        testbed.declare("contention", self._shared)
        num_free = POOL_BLOCKS - PREFIX_TOKENS // size - _SPARE_BLOCKS
        starts = range(0, num_free, _OWN_PROMPT_BLOCKS)
        lengths = (min(_OWN_PROMPT_BLOCKS, num_free - start) for start in starts)
        self._own = [self._request(num_blocks * size + 1) for num_blocks in lengths]
        self._count_evictions()

    def pair(self, is_shared: bool, num_others: int) -> list[dict[str, float]]:
        """The signals when the victim sends the guess, and when it does not."""
        guess, signals = self._shared, {}
        if not is_shared:
            # The prober sends its guess first, from an account of its own.
            self._testbed.serve([request := self._request(len(guess))])
            self._count_evictions()
            _, guess = request
        for is_right in self._draw.sample((True, False), 2):
            victim = self._request(len(guess) + _QUESTION_TOKENS, guess if is_right else [])
            lengths = (self._draw.randrange(1, 2 * PREFIX_TOKENS) for _ in range(num_others))
            requests = [victim, *map(self._request, lengths)]
            self._draw.shuffle(requests)
            *_, own = self._testbed.serve([*requests, self._request(8)])
            signals[is_right] = {"own_time": own.seconds, "own_evictions": self._count_evictions()}
        return [signals[True], signals[False]]

    def _count_evictions(self) -> float:
        """Sends the prober's own prompts again, newest first, which also refills the cache."""
        self._own.reverse()
        samples = [sample for request in self._own for sample in self._testbed.serve([request])]
        return sum(sample.prompt_tokens - 1 - sample.cached_tokens for sample in samples)

    def _request(self, num_tokens: int, head: Sequence[int] = ()) -> Routed:
        """From a new tenant with the default policy."""
        rest = self._draw.choices(ORDINARY_TOKENS, k=num_tokens - len(head))
        return salt(f"tenant {next(_NAMES)}", Policy.BORROWS), [*head, *rest]
