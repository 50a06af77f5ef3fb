import time

import pytest

from safekv.bench.vllm.stepped import BLOCK_SIZE
from serving_hooks.hook import Update
from tests.vllm.contract.engine import HEAD, PROMPT, salt


def _fail(*args, **kwargs):
    raise KeyError("a prompt's text")


@pytest.mark.parametrize(("method", "cached"), [("find_loan", 0), ("note_request", 4), ("step", 4)])
def test_a_fault_is_counted_and_the_request_served(engine, monkeypatch, caplog, method, cached):
    engine.ask("owner")
    engine.share()
    with monkeypatch.context() as patch:
        patch.setattr(engine.hook if method == "step" else engine.hook._pins, method, _fail)
        assert [engine.ask("a"), engine.ask("owner")] == [cached, 6]
    assert engine.hook.hello().counters["hook_faults"] == 2
    assert caplog.text.count("SafeKV fault: KeyError") == 1
    assert "a prompt's text" not in caplog.text
    assert engine.ask("b") == 4


def test_a_fault_after_lent_blocks_were_found_falls_back_to_the_requests_own(engine, monkeypatch):
    engine.share()
    monkeypatch.setattr("serving_hooks.vllm.pinned.PinnedBlocks.count_borrowed", _fail)
    assert engine.ask("a") == 0
    assert (engine.hook.counters["hook_faults"], engine.hook.counters["borrowed_tokens"]) == (1, 0)


@pytest.mark.parametrize("part", ["seeds.prefill_request", "pinned.PinnedBlocks.pin"])
def test_a_seed_that_meets_a_fault_holds_nothing_and_is_tried_later(engine, monkeypatch, part):
    with monkeypatch.context() as patch:
        patch.setattr(f"serving_hooks.vllm.{part}", _fail)
        engine.share()
    assert (engine.num_held_blocks, engine.hook.counters["seed_faults"]) == (0, 1)
    assert engine.ask("a") == 0
    engine.hook.apply(Update(now=time.monotonic() + 60, is_leased=True))
    engine.drain()
    assert engine.ask("b") * BLOCK_SIZE == len(HEAD)


def test_a_request_that_the_hook_cannot_read_is_served(engine, monkeypatch):
    engine.share()
    monkeypatch.setattr("serving_hooks.scope.Scope.from_salt", _fail)
    assert engine.serve(engine.request(PROMPT, salt("a"))) == 0
    assert engine.ask("a") == 6
    assert engine.hook.counters["hook_faults"] == 2
