"""Seeded traffic on a first rank, and the same on a second that hears only its broadcasts."""

import itertools
import random
from collections import Counter, defaultdict

import pytest

from serving_hooks.scope import SEED_SALT, Policy, Scope
from tests.sglang.cache.rig import BLOCK, Rig, salt

SALTS = [*map(salt, "abcd"), salt("e", Policy.DETECTED), salt("f", Policy.ISOLATED)]
SALTS += ["foreign", None, SEED_SALT]
# Pieces of 12 tokens with a common start, so that texts fork inside blocks too.
PIECES = [[1] * 5 + [number] * 7 for number in (2, 2, 2, 2, 3)]


def random_text(dice):
    return list(itertools.chain(*dice.choices(PIECES, k=dice.randint(1, 8))))


def heads(token_ids):
    return [tuple(token_ids[:end]) for end in range(BLOCK, len(token_ids) + 1, BLOCK)]


class Detector:
    """Gives random orders, and checks each read of another's KV against them."""

    def __init__(self, rig, seed):
        self.rig, self.dice = rig, random.Random(seed)
        self.promoted, self.lease_ends_at = [], 0.0
        self.borrowed, self.seen = defaultdict(set), Counter()

    def act(self):
        """Between a broadcast and the matches that follow it, which must not notice."""
        rig, event = self.rig, self.dice.random()
        self.listed = {head for text in self.promoted for head in heads(text)}
        self.is_leased = rig.now < self.lease_ends_at
        if event < 0.04:
            rig.now += 3600
            return
        if event < 0.08 and self.promoted:
            rig.detector.demote(self.promoted.pop(self.dice.randrange(len(self.promoted))))
        elif event < 0.16 and (text := random_text(self.dice)) not in self.promoted:
            self.promoted.append(text)
            rig.detector.promote(text)
        else:
            return
        self.lease_ends_at = rig.now + 3600

    def check(self, req, is_own):
        """A block must be promoted, and either on offer to this scope or lent to it before."""
        borrowed = self.borrowed[req._user_cache_salt]
        may_borrow = Scope.from_salt(req._user_cache_salt).policy is not Policy.ISOLATED

        def may_read(head):
            return may_borrow and head in self.listed and (self.is_leased or head in borrowed)

        readable = list(itertools.takewhile(may_read, heads(req.origin_input_ids)))
        assert all(is_own[len(readable) * BLOCK :])
        borrowed.update(readable)
        self.seen["own"] += sum(is_own)
        self.seen["borrowed" if self.is_leased else "kept"] += len(is_own) - sum(is_own)


def churn(rig, seed, detector=None):
    """Returns each admission: its length, its slots, and which of them it computed itself."""
    dice, admissions = random.Random(seed), []

    def admit(req, is_own):
        admissions.append((len(req.origin_input_ids), rig.row(req)[: len(is_own)].tolist(), is_own))
        if detector:
            detector.check(req, is_own)

    rig.on_admission = admit
    for _ in range(300):
        rig.receive()
        if detector:
            detector.act()
        if len(rig.waiting) < 6:
            rig.submit(dice.choice(SALTS), random_text(dice), dice.randint(1, 6))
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
    ("seed", "size", "pool", "is_eagle"),
    [(0, 256, "mha", False), (1, 512, "mla", True), (2, 2048, "mha", False)],
)
def test_two_ranks_read_only_what_is_lent_and_always_agree(
    monkeypatch, seed, size, pool, is_eagle, page_size, core
):
    monkeypatch.setenv("SAFEKV_RESERVE", "0.5")
    first = Rig(page_size, core, size, pool, is_eagle=is_eagle)
    detector = Detector(first, seed + 100)
    admissions = churn(first, seed, detector)
    assert min(detector.seen["own"], detector.seen["borrowed"]) > 200
    assert detector.seen["kept"] and first.hook.counters["seed_tokens"]

    second = Rig(page_size, core, size, pool, first.stream, is_eagle=is_eagle)
    assert churn(second, seed) == admissions
