import json
from random import Random

from safekv.bench.agents import tenant_cost
from safekv.bench.agents import traffic as agent_traffic
from safekv.bench.harness.detector import tokenizer
from scheduler.prompts import Prompts


def test_heads_come_from_a_logs_longest_prompts_and_turns_never_recur(tmp_path):
    texts = ["short", "the longest prompt of all " * 9, "a middling one " * 9]
    (log := tmp_path / "log.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in texts))
    head = agent_traffic.head_from(log, 300)
    assert len(head) == 300
    assert tokenizer().decode(head).startswith(texts[1] + texts[2] + texts[0] + texts[1])
    draw = Random(0)
    assert len({tuple(agent_traffic.own_text(draw, 600)) for _ in range(100)}) == 100


def test_the_simulation_of_tenants_times_expiry_too(monkeypatch):
    removed, remove = [], Prompts._release
    monkeypatch.setattr(Prompts, "_release", lambda *both: removed.append(remove(*both)))
    assert tenant_cost.seconds_per_request(num_tenants=50, num_held=200) > 0
    assert 180 <= len(removed) <= 240
