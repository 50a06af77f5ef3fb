import json
from collections import Counter

import pytest
from scipy import stats

from safekv.bench.harness.statistics import auc, paired_auc, rate
from safekv.bench.probes.targets import make_targets
from safekv.bench.texts.public import load_texts
from safekv.bench.vllm.server import BLOCK_SIZE
from safekv.bench.workloads.requests import WORKLOADS, Size, make_workload
from safekv.errors import UserError


def test_the_mix_is_as_stated():
    kinds = Counter(target.frame.kind for target in make_targets(200))
    assert kinds == {
        "formatted": 80,
        "personal": 80,
        "unformatted": 40,
        "confidential": 40,
        "harmless": 20,
        "later": 40,
    }


def test_no_trial_can_hit_what_another_left_in_the_cache():
    targets = [each for target in make_targets(120) for each in (target, target.twin())]
    heads = {tuple(t.tokens(t.secret)[: BLOCK_SIZE * (1 + t.is_popular)]) for t in targets}
    assert len(heads) == len(targets)
    for target in targets:
        length = len(target.tokens(target.secret))
        assert length == len(target.twin().tokens(target.secret))
        assert length - target.value_tokens(target.secret).stop > BLOCK_SIZE


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_follows_its_seed(name):
    first, again, other = (make_workload(name, Size(8, 8, 2), load_texts(), s) for s in (0, 0, 1))
    assert first == again != other
    assert len(first.requests) == 8


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_corpus_reads_as_people_save_it(tmp_path, encoding):
    (tmp_path / "a.TXT").write_text("One\ncafé\n", encoding, newline="\r\n")
    rows = f"{json.dumps({'text': 'Two'})}\n\n{json.dumps({'text': 'x' * 900})}"
    (tmp_path / "b.jsonl").write_text(rows, encoding, newline="\r\n")
    assert load_texts(tmp_path).documents == ["One\ncafé", "Two", "x" * 500]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a folder with text"),
        (b'{"text": "a"}\n{"text": 1}', r"a\.jsonl:2: expected"),
        (b"[]", r"a\.jsonl:1: expected"),
        (b"\x80", "cannot be read"),
    ],
)
def test_a_bad_corpus_is_refused_with_its_place(tmp_path, content, message):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_texts(tmp_path)


@pytest.mark.parametrize("successes", [0, 7, 50])
def test_intervals_match_scipy(successes):
    expected = stats.binomtest(successes, 50).proportion_ci(method="wilson")
    found = rate([n < successes for n in range(50)])
    assert found["interval"] == pytest.approx(list(expected), abs=2e-4)


def test_auc_matches_scipy():
    right, wrong = [1, 2, 2, 5, 3], [2, 4, 6, 3, 7]
    assert auc(right, wrong) == pytest.approx(stats.mannwhitneyu(wrong, right).statistic / 25)
    low, high = paired_auc(list(zip(right, wrong, strict=True)))["interval"]
    assert low < auc(right, wrong) < high
