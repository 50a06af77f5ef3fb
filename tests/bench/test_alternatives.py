from functools import partial

from safekv.bench.harness.alternatives import (
    AdmissionOnly,
    CacheSolidarity,
    FixedPrompt,
    GlobalSharing,
    Isolated,
    SessionFlush,
)
from safekv.bench.harness.modelless_engine import ModellessEngine
from serving_hooks.blocks import Model
from serving_hooks.hook import Hook
from serving_hooks.settings import HookSettings

BLOCK = 4


def sender(alternative):
    """Each letter of a prompt is a block. Sending returns how many of them were cached."""
    engine = ModellessEngine(partial(Hook, Model("", b"", BLOCK), HookSettings()), 10_000)
    return lambda tenant, text: len(engine.serve(*alternative.route(tenant, [*blocks(text), 0])))


def blocks(text):
    return [ord(letter) for letter in text for _ in range(BLOCK)]


def test_global_sharing_and_isolation():
    for alternative, others_get in ((GlobalSharing(), 3), (Isolated(), 0)):
        send = sender(alternative)
        assert [send(tenant, "xyz") for tenant in "aab"] == [0, 3, others_get]


def test_a_fixed_prompt_shares_its_whole_blocks_alone():
    send = sender(FixedPrompt(blocks("xyz")[:-1], BLOCK))
    assert [send(tenant, "xyzw") for tenant in "aabb"] == [0, 4, 2, 4]
    assert [send(tenant, "qxyz") for tenant in "aab"] == [0, 4, 0]
    assert send("b", "xyvw") == 2


def test_cache_solidarity_leaks_a_right_first_guess():
    send = sender(CacheSolidarity(BLOCK))
    assert [send(tenant, "xyS") for tenant in ("victim", "prober")] == [0, 3]


def test_cache_solidarity_stops_others_at_a_flag_and_lets_the_owner_pass():
    send = sender(CacheSolidarity(BLOCK))
    send("victim", "xyS")
    assert [send("prober", guess) for guess in ("xyW", "xyS", "xyS", "xyW")] == [2, 2, 3, 3]
    assert (send("victim", "xyS"), send("third", "xyS")) == (3, 2)


def test_admission_keeps_out_only_what_it_objects_to():
    send = sender(AdmissionOnly(lambda token_ids: ord("S") in token_ids))
    assert [send(tenant, "xS") for tenant in "aab"] == [0, 2, 0]
    assert [send(tenant, "xy") for tenant in "ab"] == [0, 2]


def test_a_flush_leaves_the_sessions_that_are_still_open():
    send, hits = sender(flush := SessionFlush()), 0
    for number in range(500):
        send("victim", chr(100 + number))
        flush.leave()
        hits += send("prober", chr(100 + number))
    assert 70 < hits < 130
