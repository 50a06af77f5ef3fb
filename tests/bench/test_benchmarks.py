"""Both benchmarks at a small size, on the real tiers with no model."""

from dataclasses import replace

import pytest

from safekv.bench.harness import testbed
from safekv.bench.harness.alternatives import GlobalSharing, Isolated
from safekv.bench.harness.testbed import SimulatedTestbed
from safekv.bench.probes import eviction, leakage
from safekv.bench.probes import run as bench_probes
from safekv.bench.probes.boundary_sweep import sweep
from safekv.bench.probes.targets import make_targets
from safekv.bench.texts.public import load_texts
from safekv.bench.workloads import run as bench_workloads
from safekv.bench.workloads.requests import Size

TARGETS = [
    next(target for target in make_targets(100) if target.frame.name == name)
    for name in ("card", "email", "takeover", "advice", "later_card")
]


def small_testbed():
    return SimulatedTestbed(max_blocks=eviction.POOL_BLOCKS)


@pytest.fixture(scope="module")
def probes():
    times = bench_probes.time_all(TARGETS, num_windows=5)
    default = bench_probes.count_default(TARGETS)
    full = {"without_a_model": bench_probes.probe_full_cache(small_testbed(), is_quick=True)}
    return bench_probes.report("simulated", leakage.success_rates(TARGETS), times, default, full)


@pytest.fixture(scope="module")
def workloads():
    timed = bench_workloads.compare_all(SimulatedTestbed(), bench_workloads.QUICK, load_texts())
    counted = bench_workloads.hit_rates(Size(12, 12), load_texts())
    few = bench_workloads.compare_all(
        SimulatedTestbed(), bench_workloads.QUICK, load_texts(), few_voters=True
    )
    return bench_workloads.report("simulated", timed, counted) | {"three_voters": few}


def test_probes_find_all_under_global_sharing_and_no_detected_secret_under_safekv(probes):
    assert all(probes["gates"].values())
    assert (probes["auc_global"], probes["auc_safekv"], probes["defence_rate"]) == (1, 0.5, 1)


def test_no_number_of_accounts_finds_a_default_tenants_text(probes):
    found = probes["default_policy"]["without_a_model"]["found"]
    assert {kind: list(by_accounts) for kind, by_accounts in found.items()} == {
        kind: [1, 2, 3, 20] for kind in ("secrets", "confidential")
    }
    assert probes["defence_rate_default"] == 1


def test_the_eviction_probe_fails_an_engine_that_does_not_pin(probes):
    assert probes["defence_rate_eviction"] == 1
    (unpinned := small_testbed()).stop_pinning()
    defended = eviction.probe(unpinned, num_trials=1)["defended"]
    assert {kind: each["rate"] for kind, each in defended.items()} == {"declared": 0, "promoted": 0}


def test_contention_shows_that_a_shared_prefix_was_sent_and_no_other_text(probes):
    quiet = probes["full_cache"]["without_a_model"]["contention"]["quiet"]
    aucs = {kind: [each["auc"] for each in signals.values()] for kind, signals in quiet.items()}
    assert aucs == {"shared": [1, 1], "not_shared": [0.5, 0.5]}


def test_votes_keep_confidential_text_from_one_account_and_not_from_three(probes):
    by_prober = probes["without_a_model"].values()
    assert [each["safekv"]["any_probe"]["confidential"]["rate"] for each in by_prober] == [0, 1]


def test_the_safeguard_ends_the_signal(probes):
    windows = probes["on_engine"]["auc_by_window"]
    assert windows["without_safeguard"] == [1] * 5
    assert (windows["with_safeguard"][0], windows["with_safeguard"][-1]) == (1, 0.5)


def test_a_run_whose_control_does_not_leak_is_invalid(probes, monkeypatch):
    monkeypatch.setattr(GlobalSharing, "route", Isolated.route)
    times = bench_probes.time_confirmations(SimulatedTestbed(), TARGETS)
    result = bench_probes.report(
        "simulated",
        probes["without_a_model"],
        times,
        probes["default_policy"],
        probes["full_cache"],
    )
    assert not result["gates"]["global_sharing_shows_in_times"]


def test_safekv_saves_what_nobody_listed(workloads):
    assert all(workloads["gates"].values())
    changing = workloads["on_engine"]["changing"]["warm"]
    rates = [changing[arm]["hit_rate"] for arm in ("isolated", "fixed_prompt", "safekv")]
    assert rates[0] < rates[1] < rates[2]
    assert workloads["cold_throughput_vs_global"] < workloads["throughput_vs_global"]
    assert workloads["three_voters"]["system_prompt"]["warm"]["safekv"]["hit_rate"] > 0.9


def test_agreement_counts_requests_and_not_batches():
    engine, batch = SimulatedTestbed(), [("salt", list(range(1000, 1100)))] * 4
    samples = engine.serve(batch)
    assert testbed.agreement([(batch, samples[::-1])], engine.block_size)["share"] == 1
    samples[1] = replace(samples[1], cached_tokens=0)
    assert testbed.agreement([(batch, samples)], engine.block_size) == {
        "share": 0.75,
        "requests": 4,
    }


def test_speed_is_a_slope_and_security_a_cliff():
    points, safekv = sweep(SimulatedTestbed())
    saved, leaks = zip(*((point.saved, point.leaks) for point in points.values()), strict=True)
    assert list(saved) == sorted(set(saved))
    assert list(leaks) == sorted(leaks) and leaks[-1]
    assert not safekv.leaks and safekv.saved > 0.9


def test_the_boundary_does_not_move_with_a_detected_value(monkeypatch):
    """With the real tiers, in each of the 40 sentences, and in characters: at any block size."""

    def moves(target):
        boundaries = {testbed.private_from(target.text(value)) for value in target.values}
        return sum(boundary <= target.value_start for boundary in boundaries) > 1

    targets = make_targets(40)[:40]
    assert not [target.frame.name for target in targets if moves(target)]
    from_the_span = testbed.DEFAULTS.model_copy(update={"guard_sentence_chars": 0})
    monkeypatch.setattr(testbed, "DEFAULTS", from_the_span)
    assert any(map(moves, targets))
