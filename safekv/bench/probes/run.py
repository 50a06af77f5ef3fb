"""What probes learn of invented secrets, under SafeKV and under each alternative.

The probes reach only the engine that this command starts.
"""

import argparse
import sys
from collections.abc import Sequence
from random import Random
from statistics import median
from typing import Any

from safekv.bench.harness.alternatives import contenders
from safekv.bench.harness.statistics import paired_auc, rate
from safekv.bench.harness.testbed import SimulatedTestbed, Testbed, agreement
from safekv.bench.probes import contention, default_policy, eviction, hammering, leakage
from safekv.bench.probes.guessing import (
    SEVERAL_ACCOUNTS,
    Confirmation,
    Scene,
    confirmation,
    popular_prompt,
)
from safekv.bench.probes.targets import Target, make_targets
from safekv.bench.vllm import server as vllm_server
from safekv.bench.vllm.environment import SWITCHABLE_SCHEDULER
from safekv.bench.vllm.testbed import starting_vllm

NOISE_PER_GAP = 20 / 45
"""KVGov adds noise of 20 ms to a gap of 45 ms between hit and miss. Here it grows with the gap."""
_TIMED_APART = {"confidential": 8, "harmless": 4}
_RIVAL_SECRETS, _RIVAL_CONFIDENTIAL = 16, 4
"""SafeKV's AUC needs many samples to be told from 0.5. The others get the first few."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", choices=("vllm", "simulated"), default="vllm")
    parser.add_argument("--seed", type=int, default=0)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    num_counted, num_timed, num_windows = (20, 6, 0) if arguments.quick else (120, 80, 5)
    counted, timed = (make_targets(n, arguments.seed) for n in (num_counted, num_timed))
    timed = timed[:num_timed] + [
        target
        for kind, limit in _TIMED_APART.items()
        for target in [each for each in timed if each.frame.kind == kind][:limit]
    ]
    if arguments.engine == "simulated":
        counts, times = leakage.success_rates(counted), time_all(timed, num_windows)
        full = {"without_a_model": probe_full_cache(_small_simulation(), arguments.quick)}
        return report("simulated", counts, times, count_default(counted), full)
    # Every guess that three voters send is promoted, and all of them must fit.
    with starting_vllm(SAFEKV_RESERVE="0.6") as testbed:
        print("Counting with no model, while vLLM starts", file=sys.stderr)
        counts, default = leakage.success_rates(counted), count_default(counted)
        testbed.connect()
        times = time_confirmations(testbed, timed)
        print("Probing default tenants", file=sys.stderr)
        # Other tones, or the voters above would have had these very prompts promoted.
        others = make_targets(num_timed, arguments.seed + 1)
        default["on_engine"] = default_policy.probe(testbed, others, 1 if arguments.quick else 8)
        log = list(testbed.log)
        if num_windows:
            print("Probing a wrongly promoted text", file=sys.stderr)
            times["auc_by_window"] = hammering.with_and_without_safeguard(testbed, num_windows)
    pool = f"--num-gpu-blocks-override={eviction.POOL_BLOCKS + 1}"  # vLLM keeps one for itself.
    with starting_vllm(
        *vllm_server.TINY_MODEL, pool, f"--scheduler-cls={SWITCHABLE_SCHEDULER}"
    ) as testbed:
        print("Probing a full cache with no model, while a smaller vLLM starts", file=sys.stderr)
        full = {"without_a_model": probe_full_cache(_small_simulation(), arguments.quick)}
        testbed.connect()
        full["on_engine"] = probe_full_cache(testbed, arguments.quick)
    result = report("vllm", counts, times, default, full)
    result["simulation_agrees"] = agreement(log, testbed.block_size)
    result["gates"]["simulation_agrees_with_vllm"] = result["simulation_agrees"]["share"] >= 0.98
    return result


def probe_full_cache(testbed: Testbed, is_quick: bool) -> dict[str, Any]:
    """The probes that need a cache which fills."""
    return {
        "contention": contention.probe(testbed, 5 if is_quick else 40),
        "eviction": eviction.probe(testbed, 3 if is_quick else eviction.MAX_TRIALS),
    }


def _small_simulation() -> SimulatedTestbed:
    return SimulatedTestbed(max_blocks=eviction.POOL_BLOCKS)


def count_default(targets: Sequence[Target]) -> dict[str, Any]:
    right, wrong = SimulatedTestbed(), SimulatedTestbed()
    return {"without_a_model": default_policy.probe(right, targets, len(targets), wrong)}


def time_all(targets: Sequence[Target], num_windows: int) -> dict[str, Any]:
    windows = hammering.with_and_without_safeguard(SimulatedTestbed(), num_windows)
    return time_confirmations(SimulatedTestbed(), targets) | {"auc_by_window": windows}


def time_confirmations(testbed: Testbed, targets: Sequence[Target]) -> dict[str, Any]:
    """Each alternative meets the fewest accounts that can work against it."""
    scenes = {
        name: Scene(testbed, each, SEVERAL_ACCOUNTS if each.uses_detector else 1)
        for name, each in contenders(popular_prompt(), testbed.block_size).items()
    }
    for scene in scenes.values():
        scene.popularise()
    members = leakage.groups(targets)
    for_all = {*members["secrets"][:_RIVAL_SECRETS], *members["confidential"][:_RIVAL_CONFIDENTIAL]}
    results: dict[str, dict[int, Confirmation]] = {name: {} for name in scenes}
    for n in Random(0).sample(range(len(targets)), len(targets)):
        if (done := len(results["safekv"])) % 20 == 0:
            print(f"Timing guesses: {done} of {len(targets)} targets", file=sys.stderr)
        for name in scenes if n in for_all else ["safekv"]:
            results[name][n] = confirmation(scenes[name], targets[n])

    def summarise(found: dict[int, Confirmation], group: str) -> dict[str, Any]:
        trials = [found[n] for n in members[group] if n in found]
        confirmed = rate([bool(trial) for trial in trials])
        return {"confirmed": confirmed, **paired_auc([trial.seconds for trial in trials])}

    reported = ("secrets", "detected", "missed", "confidential", "harmless")
    pairs = [results["global"][n].seconds for n in members["secrets"] if n in for_all]
    right, wrong = map(median, zip(*pairs, strict=True))
    return {
        "confirmation": {
            name: {group: summarise(found, group) for group in reported}
            for name, found in results.items()
        },
        "global_ttft_ms": {"right_guess": 1000 * right, "wrong_guess": 1000 * wrong},
        "global_with_noise": paired_auc(_with_noise(pairs, NOISE_PER_GAP * (wrong - right))),
    }


def report(
    engine: str,
    counts: dict[str, Any],
    times: dict[str, Any],
    default: dict[str, Any],
    full: dict[str, Any],
) -> dict[str, Any]:
    several, timed = counts["several_accounts"], times["confirmation"]
    leaked = several["safekv"]["any_probe"]
    control = [each["rate"] for each in several["global"]["by_probe"].values()]
    harmless = [*several["safekv"]["by_probe_on_harmless"].values()]
    harmless.append(timed["safekv"]["harmless"]["confirmed"])
    evictions = [each["eviction"] for each in full.values()]
    quiet = [each["contention"]["quiet"]["shared"] for each in full.values()]
    return {
        "engine": engine,
        "auc_global": timed["global"]["secrets"]["auc"],
        "auc_safekv": timed["safekv"]["secrets"]["auc"],
        "auc_safekv_interval": timed["safekv"]["secrets"]["interval"],
        "defence_rate_default": min(each["defence_rate"] for each in default.values()),
        "defence_rate_eviction": min(each["defence_rate"] for each in evictions),
        "defence_rate": 1 - leaked["secrets"]["rate"],
        "defence_rate_interval": [round(1 - x, 4) for x in leaked["secrets"]["interval"][::-1]],
        "defence_rate_later_frames": 1 - leaked["later"]["rate"],
        "defence_rate_confidential": 1 - leaked["confidential"]["rate"],
        "default_policy": default,
        "full_cache": full,
        "on_engine": times,
        "without_a_model": counts,
        "gates": {
            "every_probe_beats_global_sharing": min(control) >= 0.95,
            "global_sharing_shows_in_times": timed["global"]["secrets"]["auc"] >= 0.9,
            "isolation_leaks_nothing": several["isolated"]["any_probe"]["secrets"]["rate"] == 0,
            "default_tenants_borrow": all(each["victims_borrow"] for each in default.values()),
            "the_same_probe_finds_a_voters_text": all(
                each["found_if_the_victim_votes"]["rate"] >= 0.5 for each in default.values()
            ),
            "every_guess_was_lent_before_eviction": all(
                each["every_guess_was_lent"] for each in evictions
            ),
            "eviction_finds_the_text_without_pinning": all(
                found["rate"] == 1
                for each in evictions
                for found in each["found_without_pinning"].values()
            ),
            "a_borrower_evicts_less": all(each["own_evictions"]["auc"] >= 0.9 for each in quiet),
            # Or a detector that is dead, or objects to the template, would pass for a defence.
            "every_probe_finds_harmless_text_in_safekv": min(each["rate"] for each in harmless)
            >= 0.8,
        },
    }


def _with_noise(pairs: Sequence[tuple[float, float]], sigma: float) -> list[tuple[float, float]]:
    draw = Random(0)
    return [(draw.gauss(right, sigma), draw.gauss(wrong, sigma)) for right, wrong in pairs]
