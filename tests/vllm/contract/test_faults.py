import pytest

from tests.vllm.contract.engine import PROMPT, salt


def _fail(*args, **kwargs):
    raise KeyError("a prompt's text")


@pytest.mark.parametrize(("method", "cached"), [("offers", 0), ("record", 4), ("step", 0)])
def test_a_fault_is_counted_and_the_request_served(engine, monkeypatch, caplog, method, cached):
    engine.share_head()
    with monkeypatch.context() as patch:
        patch.setattr(engine.hook, method, _fail)
        assert [engine.ask("a"), engine.ask("owner")] == [cached, 6]
    assert engine.hook.hello().counters["hook_faults"] == 2
    assert caplog.text.count("SafeKV fault: KeyError") == 1
    assert "a prompt's text" not in caplog.text
    assert engine.ask("b") == 4


def test_a_fault_after_lent_blocks_were_found_falls_back_to_the_requests_own(engine, monkeypatch):
    engine.share_head()
    monkeypatch.setattr("serving_hooks.vllm.lending._Choice.borrowed", _fail)
    assert engine.ask("a") == 0
    assert (engine.hook.counters["hook_faults"], engine.hook.counters["borrowed_tokens"]) == (1, 0)


def test_a_request_that_the_hook_cannot_read_is_served(engine, monkeypatch):
    engine.share_head()
    monkeypatch.setattr("serving_hooks.scope.Scope.from_salt", _fail)
    assert engine.serve(engine.request(PROMPT, salt("a"))) == 0
    assert engine.ask("a") == 6
    assert engine.hook.counters["hook_faults"] == 2
