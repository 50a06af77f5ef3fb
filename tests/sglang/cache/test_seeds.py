import pytest
from sglang.srt.managers.io_struct import BeginWeightUpdateReqInput, FlushCacheReqInput

from serving_hooks.scope import SEED_SALT, Policy
from tests.sglang.cache.rig import TEXT, Rig, salt

HEAD = TEXT[:48]


def test_an_idle_engine_pins_a_declared_prefix_for_its_first_tenant_and_one_that_leaves_it():
    rig, admitted = Rig(declared=[HEAD]), []
    rig.on_admission = lambda req, _: admitted.append((req.cache_salt, req.finished_output))
    rig.run(chunk_tokens=32)
    assert admitted == [(SEED_SALT, True)]
    assert rig.ask(salt("a", Policy.DECLARED)) == 48
    assert rig.ask(salt("b"), [*TEXT[:40], *[1] * 30]) == 32
    assert rig.hook.counters["requests"] == 2


@pytest.mark.parametrize("core", ["python", "rust"])
def test_what_is_lent_after_the_cache_turns_over_does_not_show_what_is_in_use(core):
    *guesses, too_many = ([number] * 33 for number in (1, 2, 3, 4))
    rig = Rig(core=core, declared=[*guesses, too_many])
    rig.run()
    isolated = salt("early", Policy.ISOLATED)
    assert [rig.ask(isolated, guesses[0]) for _ in range(2)] == [0, 32]
    for number in range(8):
        rig.ask(salt("victim"), guesses[1])
        rig.ask(salt("victim"), too_many)
        rig.ask(salt(f"flood {number}"), [200 + number] * 100)
    assert [rig.ask(salt("prober"), guess) for guess in (*guesses, too_many)] == [32, 32, 32, 0]
    assert rig.ask(isolated, guesses[0]) == 0


@pytest.mark.parametrize("page_size", [1, 16])
def test_a_request_of_the_full_context_runs_beside_a_full_reserve(monkeypatch, page_size):
    monkeypatch.setenv("SAFEKV_RESERVE", "0.9")
    rig = Rig(page_size, size=256, context_len=160, declared=[[1] * 150])
    rig.run()
    assert rig.cache.protected_size() == 64
    assert rig.ask(salt("a"), [2] * 145, max_new_tokens=15) == 0
    assert rig.ask(salt("b"), [1] * 159) == 64


@pytest.mark.parametrize("is_seed_running", [False, True])
def test_a_flush_succeeds_and_the_seeds_come_back(is_seed_running):
    rig = Rig(declared=[HEAD])
    for _ in range(1 if is_seed_running else 3):
        rig.receive()
        rig.prefill(chunk_tokens=32)
        rig.decode()
    assert bool(rig.chunked) == is_seed_running
    rig.receive(FlushCacheReqInput())
    rig.run()
    assert (rig.flushes, rig.hook.counters["seed_tokens"]) == ([True], 2 * 48)
    assert rig.ask(salt("a")) == 48


@pytest.mark.parametrize("state", ["updating", "released", "paused"])
def test_seeds_are_computed_anew_once_new_weights_can_run(state):
    rig = Rig(declared=[HEAD])
    rig.run()
    rig.receive(BeginWeightUpdateReqInput())
    field = {
        "updating": (rig.weight_updater, "_session", "open"),
        "released": (rig.weight_updater, "offload_tags", {"weights"}),
        "paused": (rig.pause_state, "paused", True),
    }[state]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*field)
        rig.run()
        assert rig.ask(salt("a")) == 0
    rig.run()
    assert (rig.ask(salt("b")), rig.hook.counters["seed_tokens"]) == (48, 2 * 48)


def test_an_aborted_seed_is_tried_again():
    rig = Rig(declared=[HEAD])
    rig.receive()
    rig.waiting.clear()
    assert (rig.ask(salt("a")), rig.hook.counters["seed_faults"]) == (0, 1)
    rig.now += 60
    rig.run()
    assert rig.ask(salt("b")) == 48
