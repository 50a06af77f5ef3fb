import json
from random import Random

from safekv.evaluation import agent_traffic, tenant_cost
from safekv.evaluation.rig import tokenizer
from scheduler.held_requests import HeldRequests


def test_heads_come_from_a_logs_longest_prompts_and_turns_never_recur(tmp_path):
    texts = ["short", "the longest prompt of all " * 9, "a middling one " * 9]
    (log := tmp_path / "log.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in texts))
    first, second = agent_traffic.heads(log, [20, 300])
    assert (len(first), len(second)) == (20, 300)
    assert texts[1].startswith(tokenizer().decode(first))
    assert tokenizer().decode(second).startswith(texts[2])
    draw = Random(0)
    assert len({tuple(agent_traffic.own_text(draw, 600)) for _ in range(100)}) == 100


def test_the_simulation_of_tenants_times_expiry_too(monkeypatch):
    removed, remove = [], HeldRequests.remove
    monkeypatch.setattr(HeldRequests, "remove", lambda *both: removed.append(remove(*both)))
    assert tenant_cost.seconds_per_request(num_tenants=50, num_held=200) > 0
    assert 180 <= len(removed) <= 240
