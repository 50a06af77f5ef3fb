"""Throughput, time to first token and prefill saved, under SafeKV and under each alternative."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import mean, quantiles
from typing import Any

from safekv.bench.harness.alternatives import Alternative, GlobalSharing, SafeKV, contenders
from safekv.bench.harness.testbed import DEFAULTS, SimulatedTestbed, Testbed, agreement
from safekv.bench.harness.ttft import Sample
from safekv.bench.texts.public import PublicTexts, load_texts
from safekv.bench.vllm.testbed import starting_vllm
from safekv.bench.workloads.requests import CONCURRENCY, WORKLOADS, Size, Workload, make_workload

COLD_ROUNDS = 2
ROUNDS_PER_TURN = 4
ON_ENGINE = {
    "single_request": Size(requests=16, tenants=16),
    "multi_turn": Size(requests=16, tenants=16),
    "system_prompt": Size(requests=72, tenants=16),
    "changing": Size(requests=48, tenants=48, apps=2),
}
QUICK = {
    "system_prompt": Size(requests=20, tenants=8),
    "changing": Size(requests=12, tenants=48),
}
AT_SCALE = Size(requests=3000, tenants=1000, apps=30, requests_per_edition=50)


@dataclass(frozen=True)
class Round:
    samples: Sequence[Sample]
    seconds: float
    """Until the last first token."""
    backlog_seconds: float = 0
    """After an alternative's turn, how long the detector and the seeds still took."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", choices=("vllm", "simulated"), default="vllm")
    parser.add_argument("--seed", type=int, default=0)
    meaning = "on vLLM, race again with three voters and all other tenants on the default policy"
    parser.add_argument("--three-voters", action="store_true", help=meaning)
    parser.add_argument(
        "--corpus", type=Path, metavar="FOLDER", help="public documents: .txt, .md or .jsonl"
    )


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    texts, seed = load_texts(arguments.corpus), arguments.seed
    sizes = QUICK if arguments.quick else ON_ENGINE
    scale = replace(AT_SCALE, requests=200) if arguments.quick else AT_SCALE
    shared = {name: size for name, size in sizes.items() if name in QUICK}
    if arguments.engine == "simulated":
        timed = compare_all(SimulatedTestbed(), sizes, texts, seed)
        few = compare_all(SimulatedTestbed(), shared, texts, seed, few_voters=True)
        return report("simulated", timed, hit_rates(scale, texts, seed)) | {"three_voters": few}
    with starting_vllm() as testbed:
        counted = hit_rates(scale, texts, seed)
        testbed.connect()
        result = report("vllm", compare_all(testbed, sizes, texts, seed), counted)
        log = list(testbed.log)
        if arguments.three_voters:
            testbed.restart(safeguard=True)
            result["three_voters"] = compare_all(testbed, shared, texts, seed, few_voters=True)
    result["simulation_agrees"] = agreement(log, testbed.block_size)
    # The simulation's detector takes no time, so the two can differ while a prefix is new.
    result["gates"]["simulation_agrees_with_vllm"] = result["simulation_agrees"]["share"] >= 0.9
    return result


def compare_all(
    testbed: Testbed,
    sizes: Mapping[str, Size],
    texts: PublicTexts,
    seed: int = 0,
    *,
    few_voters: bool = False,
) -> dict[str, Any]:
    results = {}
    for name, size in sizes.items():
        print(f"Timing the {name} workload", file=sys.stderr)
        workload = make_workload(name, size, texts, seed)
        everyone = contenders(workload.listed, testbed.block_size)
        rounds = race(testbed, workload, _with_few_voters() if few_voters else everyone)
        results[name] = {
            "size": asdict(size),
            "whole": {arm: _summarise(each) for arm, each in rounds.items()},
            "cold": {arm: _summarise(each[:COLD_ROUNDS]) for arm, each in rounds.items()},
            "warm": {arm: _summarise(each[COLD_ROUNDS:]) for arm, each in rounds.items()},
        }
    return results


def hit_rates(size: Size, texts: PublicTexts, seed: int = 0) -> dict[str, Any]:
    """With no model: the share of prompt tokens that were cached, the cold start included."""
    results: dict[str, Any] = {"size": asdict(size)}
    for name in WORKLOADS:
        print(f"Counting the {name} workload, with no model", file=sys.stderr)
        testbed, workload = SimulatedTestbed(), make_workload(name, size, texts, seed)
        rounds = race(testbed, workload, contenders(workload.listed, testbed.block_size))
        results[name] = {
            "hit_rate": {arm: _summarise(each)["hit_rate"] for arm, each in rounds.items()},
            "last_tier": dict(+testbed.scheduler.stats.outcomes),
        }
    rates = results["changing"]["hit_rate"]
    return results | {"saved_vs_fixed_prompt": rates["safekv"] / rates["fixed_prompt"]}


def race(
    testbed: Testbed, workload: Workload, arms: Mapping[str, Alternative]
) -> dict[str, list[Round]]:
    """The alternatives take turns, in a new order each time, so that drift hits all alike.

    Within a turn nothing waits for the detector. After it, the detector and the seeds finish, as
    they would otherwise take CPU from the next alternative. That time is the turn's backlog.
    """
    requests, draw = workload.requests, Random(0)
    batches = [requests[n : n + CONCURRENCY] for n in range(0, len(requests), CONCURRENCY)]
    starts = [0, *range(COLD_ROUNDS, len(batches), ROUNDS_PER_TURN), len(batches)]
    rounds: dict[str, list[Round]] = {name: [] for name in arms}
    for start, stop in pairwise(starts):
        for name in draw.sample(list(arms), len(arms)):
            for batch in batches[start:stop]:
                samples = testbed.serve([arms[name].route(*request) for request in batch])
                rounds[name].append(Round(samples, max(sample.seconds for sample in samples)))
            if arms[name].uses_detector:
                rounds[name][-1] = replace(rounds[name][-1], backlog_seconds=testbed.wait())
    return rounds


def _with_few_voters() -> dict[str, Alternative]:
    """Apart from the other race, whose voters would get the same text promoted."""
    return {"global": GlobalSharing(), "safekv": SafeKV(max_voters=DEFAULTS.min_tenants)}


def report(engine: str, timed: dict[str, Any], counted: dict[str, Any]) -> dict[str, Any]:
    def versus(arm: str, workload: str, phase: str, figure: str = "tokens_per_second") -> float:
        figures = timed[workload][phase]
        return float(figures["safekv"][figure] / figures[arm][figure])

    warm = timed["system_prompt"]["warm"]
    return {
        "engine": engine,
        "throughput_vs_global": versus("global", "system_prompt", "warm"),
        "throughput_vs_isolated": versus("isolated", "system_prompt", "warm"),
        "cold_throughput_vs_global": versus("global", "system_prompt", "cold"),
        "whole_throughput_vs_global": versus(
            "global", "system_prompt", "whole", "tokens_per_second_with_backlog"
        ),
        "saved_vs_fixed_prompt": versus("fixed_prompt", "changing", "whole", "hit_rate"),
        "on_engine": timed,
        "without_a_model": counted,
        "gates": {
            "every_alternative_starts_cold": not any(
                arm["least_cached_tokens"] for arm in timed["system_prompt"]["cold"].values()
            ),
            "global_sharing_hits": warm["global"]["hit_rate"] > 0.9,
            "none_hits_more_than_global_sharing": all(
                arm["hit_rate"] <= workload["whole"]["global"]["hit_rate"]
                for workload in timed.values()
                for arm in workload["whole"].values()
            ),
        },
    }


def _summarise(rounds: Sequence[Round]) -> dict[str, float]:
    samples = [sample for each in rounds for sample in each.samples]
    num_tokens = sum(sample.prompt_tokens for sample in samples)
    times_ms = [1000 * sample.seconds for sample in samples]
    seconds = sum(each.seconds for each in rounds)
    backlog_seconds = sum(each.backlog_seconds for each in rounds)
    return {
        "tokens_per_second": num_tokens / seconds,
        "tokens_per_second_with_backlog": num_tokens / (seconds + backlog_seconds),
        "mean_ttft_ms": mean(times_ms),
        "p95_ttft_ms": quantiles(times_ms, n=20, method="inclusive")[-1],
        "hit_rate": sum(sample.cached_tokens for sample in samples) / num_tokens,
        "least_cached_tokens": min(sample.cached_tokens for sample in samples),
    }
