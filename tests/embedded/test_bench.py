import json

import pytest

from safekv.bench.cache import replay as cache_replay
from safekv.bench.cache.replay import POLICIES, Row, read_trace, replay
from safekv.errors import UserError


def test_the_baselines_differ_in_what_they_leave_of_a_branch(monkeypatch):
    monkeypatch.setattr(cache_replay, "NUM_TENANTS", 1)
    rows = [Row(blocks) for blocks in ([0, 1, 2, 3], [0, 4, 5], [0, 1, 2, 3])]
    hits = {name: replay(rows, policy, 5).hit_rate * 11 for name, policy in POLICIES.items()}
    assert hits == pytest.approx({"safekv": 5, "whole_branch": 3, "plain_lru": 5})


def test_a_trace_reads_the_same_with_a_bom_crlf_and_blank_lines(tmp_path):
    line = json.dumps({"hash_ids": [1, 2], "timestamp": 5, "input_length": 9})
    (tmp_path / "trace").write_bytes(f"\ufeff{line}\r\n\r\n{line}".encode())
    assert read_trace(tmp_path / "trace") == [Row([1, 2], 5)] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no request"),
        ('{"hash_ids": [1]}\n{', "line 2"),
        ("{}", "hash_ids"),
        ('{"hash_ids": [1, 2]}\n{"hash_ids": [3, 2]}', "two different prefixes"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "trace").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_trace(tmp_path / "trace")
