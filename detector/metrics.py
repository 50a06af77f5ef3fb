"""The Prometheus metrics. No label names a tenant or a prefix."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from scheduler.views.stats import BUCKETS, OUTCOMES, RESULTS, Stats, Timings
from serving_hooks.wire import Mode

# Series start at zero, or `increase` would miss the first event of each kind.
EVENTS = (
    "prompts",
    "shed_prompts",
    "abandoned_prompts",
    "retried_jobs",
    "void_verdicts",
    "garbage_frames",
    "outdated_frames",
    "unexpected_reports",
    "refused_peers",
    "alarms",
    "second_looks",
)
REASONS = (
    "operator",
    "rules",
    "verdict",
    "dispersion",
    "hammering",
    "second_look",
    "expired",
    "failure",
)
ENGINE_FAULTS = ("hook_faults", "link_faults", "seed_faults", "dropped_prompts", "dropped_loans")
_RECENT_SECONDS = 300


def registry(stats: Stats, status: Callable[[], dict[str, Any]]) -> CollectorRegistry:
    metrics = CollectorRegistry()
    metrics.register(_Detector(stats, status))
    ProcessCollector(registry=metrics)
    return metrics


class _Detector(Collector):
    def __init__(self, stats: Stats, status: Callable[[], dict[str, Any]]) -> None:
        self._stats = stats
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, stats = self._status(), self._stats
        yield from _gauges(status)

        def by_tier(read: Callable[[dict[str, Any]], float]) -> dict[str, float]:
            return {str(tier["tier"]): read(tier) for tier in status["tiers"]}

        ready = by_tier(lambda tier: sum(one["ready"] for one in tier["replicas"]))
        yield _gauge("tier_replicas", "A tier's replicas that are ready.", "tier", ready)
        backlog = by_tier(lambda tier: tier["backlog"])
        yield _gauge("tier_backlog", "Prompts that wait for a tier.", "tier", backlog)
        modes = {mode.value: mode == status["mode"] for mode in Mode}
        yield _gauge("mode", "1 for the mode in force.", "mode", modes)

        engines = [engine for engine in status["engines"] if engine["connected"]]
        pins = {k: sum(e[f"{k}_tokens"] for e in engines) for k in ("pinned", "seeding", "unfit")}
        meaning = (
            "Shared tokens, summed over the engines: `pinned`, `seeding` (still to be computed),"
            " and `unfit` for the reserve."
        )
        yield _gauge("shared_tokens", meaning, "state", pins)

        # Not counters: a prompt moves from one outcome to the next.
        for name, label, keys, meaning in (
            ("recent_prompts", "outcome", OUTCOMES, "the last tier that read or stopped each"),
            ("recent_results", "result", RESULTS, "what became of each"),
        ):
            recent = Counter(dict.fromkeys(keys, 0))
            for period in status["history"]:
                if period["seconds_ago"] < _RECENT_SECONDS:
                    recent.update(period[f"{label}s"])
            meaning = f"Voters' prompts of the last five minutes, by {meaning}."
            yield _gauge(name, meaning, label, recent)

        for name, key, meaning in (
            ("tier_prompts", "prompts", "Voters' prompts that a tier has checked."),
            ("tier_chars", "chars", "Characters that a tier has read."),
            ("tier_stops", "stops", "Prompts in which a tier stopped sharing."),
            (
                "tier_verdicts",
                "verdicts",
                "Verdicts that a tier gave. A long prompt takes several.",
            ),
            ("worker_restarts", "restarts", "A tier's workers that were replaced after a failure."),
        ):
            yield _counter(name, meaning, "tier", by_tier(itemgetter(key)))
        events = dict.fromkeys(EVENTS, 0) | stats.events
        yield _counter(
            "events", "Prompts received, alarms, second looks and faults.", "event", events
        )
        demotions = dict.fromkeys(REASONS, 0) | stats.demotions
        yield _counter(
            "demotions", "Demotions, and prefixes that lost their votes.", "reason", demotions
        )
        meaning = "Prompts stopped by a rule. A series starts with its first match."
        yield _counter("rule_matches", meaning, "rule", stats.rule_matches)
        yield from _served(stats.served)
        meaning = "Tokens computed again in unshared openings that `min_tenants` accounts had sent."
        yield CounterMetricFamily("safekv_missed_tokens", meaning, value=status["missed_tokens"])

        faults = Counter(dict.fromkeys(ENGINE_FAULTS, 0))
        for engine in status["engines"]:
            counters = engine["counters"].items()
            faults.update({k: n for k, n in counters if k.endswith("faults") or "dropped" in k})
        meaning = "Faults and drops of the hooks, summed over the engines since each began."
        yield _gauge("engine_faults", meaning, "kind", faults)

        batches = HistogramMetricFamily(
            "safekv_batch_seconds", "A tier's time for one batch. Label: `tier`.", labels=["tier"]
        )
        for tier, timings in stats.batch_seconds.items():
            batches.add_metric([str(tier)], _buckets(timings), timings.total_seconds)
        yield batches
        yield HistogramMetricFamily(
            "safekv_promotion_seconds",
            "From the last prompt that a promotion needed to the promotion.",
            buckets=_buckets(stats.promotion_seconds),
            sum_value=stats.promotion_seconds.total_seconds,
        )


def _served(served: Counter[str]) -> Iterator[Metric]:
    kinds = ("prompt", "own", "borrowed", "shadow")
    meaning = (
        "All `prompt` tokens, those from the tenant's `own` cache, those `borrowed`, and those"
        " that would have been in `shadow` mode."
    )
    yield _counter("served_tokens", meaning, "kind", {k: served[f"{k}_tokens"] for k in kinds})
    meaning = "Prompt tokens served in shadow mode. The predicted saving is a share of these."
    in_shadow = served["shadow_prompt_tokens"]
    yield CounterMetricFamily("safekv_shadow_prompt_tokens", meaning, value=in_shadow)
    meaning = "Tokens that engines computed for seeds."
    yield CounterMetricFamily("safekv_seed_tokens", meaning, value=served["seed_tokens"])
    senders = {"voter": served["voter_requests"]}
    senders["other"] = served["requests"] - senders["voter"]
    yield _counter("served_requests", "Requests served, by `voter` or `other`.", "sender", senders)


def _gauges(status: dict[str, Any]) -> Iterator[Metric]:
    connected = [engine for engine in status["engines"] if engine["connected"]]
    isolated = sum(bool(engine["isolated_because"]) for engine in connected)
    unrendered = any(engine["declared_errors"] for engine in connected)
    replicas = (one for tier in status["tiers"] for one in tier["replicas"])
    uncalibrated = sum(one.get("calibrated") is False for one in replicas)
    probing = status["probing"]
    for name, meaning, value in (
        ("ready", "1 if Tiers 1 and 2 each have a replica.", status["ready"]),
        ("engines_connected", "Engines heard from within a lease.", len(connected)),
        ("engines_isolated", "Those of them that lend nothing promoted.", isolated),
        ("too_few_voters", "1 if nothing can be promoted.", bool(status["voters"]["advice"])),
        ("standing_demotions", "Demotions in force.", status["standing_demotions"]),
        ("promoted_blocks", "Blocks that may be lent.", status["promoted_blocks"]),
        ("held_bytes", "Memory charged to held prompts.", status["held_bytes"]),
        ("threshold_low", "Tier 2 clears scores under this.", status["threshold"]["low"]),
        ("suspended_tenants", "Accounts that may not borrow.", len(status["suspended"])),
        ("probing_share", "The share of tenants flagged as probing.", probing["share"]),
        ("tipping_point", "Past this share, isolation pays better.", probing["tipping_point"]),
        ("uncalibrated_replicas", "Tier 3 replicas that may clear nothing.", uncalibrated),
        ("audit_failing", "1 while the audit log loses records.", status["audit"]["is_failing"]),
        ("state_failing", "1 while state cannot be saved.", bool(status["state_error"])),
        (
            "rules_refused",
            "1 if the last reload of the rules failed.",
            bool(status["rules"]["error"]),
        ),
        (
            "declared_refused",
            "1 while declared prefixes cannot be read or rendered.",
            bool(status["declared_error"]) or unrendered,
        ),
    ):
        yield GaugeMetricFamily(f"safekv_{name}", meaning, value=value)


def _labelled(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"safekv_{name}", f"{meaning} Label: `{label}`.", labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


_gauge, _counter = partial(_labelled, GaugeMetricFamily), partial(_labelled, CounterMetricFamily)


def _buckets(timings: Timings) -> list[tuple[str, float]]:
    bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
    return list(zip(bounds, accumulate(timings.bucket_counts), strict=True))
