"""Runs the three replays, and gathers what they show."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from detector.settings import DetectorSettings
from safekv.errors import UserError
from safekv.estimate import prefixes
from safekv.estimate.replay import SafeKVReplay, Setup, without_safekv
from safekv.estimate.traffic import Traffic
from serving_hooks.vocabulary import UnknownTokenizerError, Vocabulary
from tiers.cascade import Cascade, Verdict

CACHES = ("isolated", "safekv", "global")

Track = Callable[[Iterable[int], str], Iterable[int]]
"""Passes on one count for each request, and shows the progress under a title."""


@dataclass(frozen=True)
class Estimate:
    traffic: Traffic
    setup: Setup
    min_tenants: int
    cached: dict[str, list[int]]
    """For each cache, the cached tokens of each request, in the order of their times."""
    promoted: list[prefixes.Promoted]
    popular: list[prefixes.Popular]
    cuts: list[prefixes.Cut]
    num_alarms: int

    def as_json(self) -> dict[str, Any]:
        by_tenant: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for number, arrival in enumerate(self.traffic.arrivals):
            counts = {cache: self.cached[cache][number] for cache in CACHES}
            by_tenant[arrival.tenant].update(counts, requests=1, prompt_tokens=arrival.node.end)
        tenants = sorted(by_tenant.items(), key=lambda item: -item[1]["prompt_tokens"])
        total = Counter[str]()
        for _, counts in tenants:
            total.update(counts)
        return {
            "model": self.traffic.renderer.model,
            "block_size": self.setup.block_size,
            "cache_tokens": self.setup.cache_tokens,
            "min_tenants": self.min_tenants,
            "voters": sum(map(self.setup.votes, by_tenant)),
            **_figures(total),
            "requests_without_tenant": self.traffic.num_without_tenant,
            "requests_without_time": self.traffic.num_without_time,
            "requests_with_media": sum(a.ends_in_media for a in self.traffic.arrivals),
            "safeguard_alarms": self.num_alarms,
            "tenants": {tenant: _figures(counts) for tenant, counts in tenants},
            "promoted": list(map(asdict, self.promoted)),
            "cuts": list(map(asdict, self.cuts)),
        }


def estimate(
    traffic: Traffic,
    setup: Setup,
    settings: DetectorSettings,
    track: Track = lambda counts, _: counts,
    state_dir: Path | None = None,
) -> Estimate:
    vocabulary, arrivals = _vocabulary(traffic), traffic.in_time_order()
    # One after the other, so that only one cache is in memory.
    cached = {
        "isolated": list(track(without_safekv(arrivals, setup, "tenant:".__add__), "Isolated")),
        "global": list(track(without_safekv(arrivals, setup, lambda _: "all"), "Global")),
    }
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        cascade = runner.run(stack.enter_async_context(Cascade(settings, state_dir)))

        def judge(text: str) -> Verdict:
            return runner.run(cascade.judge([text]))[0]

        try:
            safekv = SafeKVReplay(settings, cascade, runner, vocabulary, setup)
            cached["safekv"] = list(track(safekv.replay(arrivals), "SafeKV"))
            size = setup.block_size
            popular = prefixes.popular_prefixes(traffic, vocabulary, settings, judge, size)
        finally:
            runner.run(stack.aclose())

    losses = prefixes.Losses()
    for arrival, start, end in zip(arrivals, cached["safekv"], cached["global"], strict=True):
        losses.add(arrival.node, start, end)
    lengths = prefixes.promoted_lengths(traffic.root, safekv.model, safekv.promoted)
    promoted = prefixes.promoted_runs(traffic, lengths)
    cuts = prefixes.find_cuts(traffic, popular, lengths, losses, setup.block_size)
    alarms = safekv.scheduler.stats.events["alarms"]
    return Estimate(traffic, setup, settings.min_tenants, cached, promoted, popular, cuts, alarms)


def _vocabulary(traffic: Traffic) -> Vocabulary:
    try:
        return Vocabulary.from_tokenizer(traffic.renderer.tokenizer)
    except UnknownTokenizerError as error:
        model = traffic.renderer.model
        raise UserError(f"the detector cannot read the prompts of {model}: {error}") from None


def _figures(counts: Counter[str]) -> dict[str, Any]:
    gain = counts["global"] - counts["isolated"]
    return {
        "requests": counts["requests"],
        "prompt_tokens": counts["prompt_tokens"],
        "cached_tokens": {cache: counts[cache] for cache in CACHES},
        "share_of_gain": (counts["safekv"] - counts["isolated"]) / gain if gain > 0 else None,
    }
