"""Runs the replays, and gathers what they show."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from safekv.estimate import prefixes
from safekv.estimate.cuts import Cut, CutFinder
from safekv.estimate.drafts import Draft, draft
from safekv.estimate.pins import Declared
from safekv.estimate.replay import Replay, Setup, with_safekv, without_safekv
from safekv.estimate.stops import Stops
from safekv.estimate.traffic import Traffic
from safekv.local_tiers import local_cascade
from safekv.request_log import Renderer
from safekv.settings import Settings

CACHES = ("isolated", "safekv", "global")


@dataclass(frozen=True)
class Estimate:
    traffic: Traffic
    setup: Setup
    replays: dict[str, Replay]
    """One for each of `CACHES`, and `draft` for SafeKV with the drafts declared too."""
    promoted: list[prefixes.Promoted]
    cuts: list[Cut]
    drafts: list[Draft]

    def as_json(self) -> dict[str, Any]:
        by_tenant: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for number, arrival in enumerate(self.traffic.arrivals):
            counts = {cache: self.replays[cache].cached[number] for cache in CACHES}
            by_tenant[arrival.tenant].update(counts, requests=1, prompt_tokens=arrival.node.end)
        tenants = sorted(by_tenant.items(), key=lambda item: -item[1]["prompt_tokens"])
        total = Counter[str]()
        for _, counts in tenants:
            total.update(counts)
        result = {
            "block_size": self.setup.block_size,
            "cache_tokens": self.setup.cache_tokens,
            "min_tenants": self.setup.min_tenants,
            "voters": sum(map(self.setup.votes, by_tenant)),
            "declared": len(self.setup.declared),
            **_figures(total),
            **self._with_seeds(self.replays["safekv"], total),
            "requests_without_tenant": self.traffic.num_without_tenant,
            "requests_without_time": self.traffic.num_without_time,
            "requests_with_media": self.traffic.num_with_media,
            "tenants": {tenant: _figures(counts) for tenant, counts in tenants},
            "promoted": list(map(asdict, self.promoted)),
            "cuts": list(map(asdict, self.cuts)),
        }
        if "draft" in self.replays:
            names = [one.name for one in self.drafts]
            result["draft"] = {"prefixes": names} | self._with_seeds(self.replays["draft"], total)
        return result

    def _with_seeds(self, replay: Replay, total: Counter[str]) -> dict[str, Any]:
        return {
            "share_of_gain": _share(sum(replay.cached), total),
            "seed_tokens": replay.seed_tokens,
            "share_of_gain_net": _share(sum(replay.cached) - replay.seed_tokens, total),
            "unpinned_tokens": replay.unpinned_tokens,
            "unpinned_declarations": list(replay.unpinned_names),
        }


def estimate(
    traffic: Traffic,
    setup: Setup,
    stops: Stops,
    draft_for: Renderer | None = None,
    on_step: Callable[[str], object] = str,
) -> Estimate:
    """With `draft_for`, it also drafts declarations for that model. `on_step` gets titles."""
    arrivals, size = traffic.arrivals, setup.block_size
    on_step("Replaying")
    replays = {
        "isolated": without_safekv(arrivals, setup, is_global=False),
        "global": without_safekv(arrivals, setup, is_global=True),
        "safekv": with_safekv(arrivals, setup, stops),
    }
    promoted = prefixes.promoted_runs(traffic, replays["safekv"].promoted, size)
    popular, drafts = prefixes.popular_prefixes(traffic.root, stops, size), []
    if draft_for:
        on_step("Drafting")
        drafts = draft(traffic, setup, popular, draft_for)
        declared = [*setup.declared, *(Declared(one.name, one.node) for one in drafts)]
        replays["draft"] = with_safekv(arrivals, replace(setup, declared=declared), stops)
    on_step("Pricing each cure")
    cuts = CutFinder(traffic, setup, stops, replays["safekv"], replays["global"]).find(popular)
    return Estimate(traffic, setup, replays, promoted, cuts, drafts)


@contextmanager
def running_tiers(traffic: Traffic, settings: Settings) -> Iterator[Stops]:
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        cascade = runner.run(stack.enter_async_context(local_cascade(settings)))
        try:
            yield Stops(
                lambda text: runner.run(cascade.judge([text]))[0],
                traffic.tokenizer,
                settings.detector,
            )
        finally:
            runner.run(stack.aclose())


def _figures(counts: Counter[str]) -> dict[str, Any]:
    return {
        "requests": counts["requests"],
        "prompt_tokens": counts["prompt_tokens"],
        "cached_tokens": {cache: counts[cache] for cache in CACHES},
        "share_of_gain": _share(counts["safekv"], counts),
    }


def _share(cached: int, counts: Counter[str]) -> float | None:
    gain = counts["global"] - counts["isolated"]
    return (cached - counts["isolated"]) / gain if gain > 0 else None
