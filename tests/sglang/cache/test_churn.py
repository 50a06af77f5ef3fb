"""Seeded traffic on a first rank, and the same on a second that hears only its broadcasts."""

import itertools
import random
from collections import Counter, defaultdict
from copy import copy

import pytest

from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import Policy, Scope, pseudonym
from serving_hooks.wire import Demote, Seed
from tests.sglang.cache.rig import BLOCK, SECRET, Rig, salt

SALTS = [*map(salt, "abcd"), salt("e", Policy.BORROWS), salt("f", Policy.ISOLATED), "foreign", None]
# Pieces of 12 tokens with a common start, so that texts fork inside blocks too.
PIECES = [[1] * 5 + [number] * 7 for number in (2, 2, 2, 2, 3)]


class Detector:
    """Gives random orders, and checks each read of another's KV against them."""

    def __init__(self, rig, seed):
        self.rig, self.dice = rig, random.Random(seed)
        self.barred_from, self.lease_ends_at = {}, 0.0
        self.borrowed, self.seen = defaultdict(set), Counter()

    def act(self):
        """Between a broadcast and the matches that follow it, which must not notice."""
        rig, dice = self.rig, self.dice
        self.broadcast = copy(self.barred_from), rig.now < self.lease_ends_at
        while publish := rig.hook.mailbox.take_publish():
            if dice.random() < 0.3:
                barred = frozenset({pseudonym(SECRET, dice.choice("abcd"))})
                digests = rig.promote(dice.randint(1, 6), publish, barred)
                self.barred_from |= dict.fromkeys(digests, barred)
                self.lease_ends_at = rig.now + 10
                if dice.random() < 0.3:
                    rig.order(Seed, "", publish.tokens[: len(digests) * BLOCK * 4])
        event = dice.random()
        if event < 0.08 and self.barred_from:
            digest = dice.choice(sorted(self.barred_from))
            rig.order(Demote, [digest])
            del self.barred_from[digest]
        elif event < 0.12:
            rig.now += 10

    def check(self, req, is_own):
        """A block must be promoted, and either on offer to this scope or lent to it before."""
        (barred_from, is_leased), scope = self.broadcast, Scope.from_salt(req.cache_salt)
        borrowed = self.borrowed[req.cache_salt]

        def may_read(digest):
            if scope.policy is Policy.ISOLATED or digest not in barred_from:
                return False
            return digest in borrowed or (is_leased and scope.account not in barred_from[digest])

        digests = self.rig.hook.model.digests("", pack_tokens(req.origin_input_ids))
        readable = list(itertools.takewhile(may_read, digests))
        assert all(is_own[len(readable) * BLOCK :])
        if not all(is_own):
            borrowed.update(readable[: len(is_own) // BLOCK])
        self.seen["own"] += sum(is_own)
        self.seen["borrowed" if is_leased else "kept"] += len(is_own) - sum(is_own)


def churn(rig, seed, detector=None):
    """Returns each admission: the request, its slots, and which of them it computed itself."""
    dice, admissions = random.Random(seed), []

    def admit(req, is_own):
        admissions.append((req.rid, rig.row(req)[: len(is_own)].tolist(), is_own))
        if detector:
            detector.check(req, is_own)

    rig.on_admission = admit
    for _ in range(300):
        rig.receive()
        if detector:
            detector.act()
        if len(rig.waiting) < 6:
            text = list(itertools.chain(*dice.choices(PIECES, k=dice.randint(1, 8))))
            rig.submit(dice.choice(SALTS), text, dice.randint(1, 6))
        rig.prefill(dice.choice([None, 32, 48]) if not rig.chunked else 32)
        rig.decode()
        event = dice.random()
        if event < 0.08 and rig.running:
            rig.retract(dice.choice(rig.running))
        elif event < 0.11 and rig.running:
            rig.retract(rig.running[0])
            rig.waiting.pop()
        rig.check_slots()
    assert not rig.hook.counters["hook_faults"]
    return admissions


@pytest.mark.parametrize("core", ["python", "rust"])
@pytest.mark.parametrize("page_size", [1, 16])
@pytest.mark.parametrize(
    ("seed", "size", "pool"), [(0, 256, "mha"), (1, 512, "mla"), (2, 2048, "mha")]
)
def test_two_ranks_read_only_what_is_lent_and_always_agree(seed, size, pool, page_size, core):
    first = Rig(page_size, core, size, pool)
    detector = Detector(first, seed + 100)
    admissions = churn(first, seed, detector)
    assert min(detector.seen["own"], detector.seen["borrowed"]) > 200
    assert detector.seen["kept"] and first.hook.counters["seed_tokens"]

    second = Rig(page_size, core, size, pool, stream=first.stream)
    assert churn(second, seed) == admissions
