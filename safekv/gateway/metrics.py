"""The gateway's Prometheus metrics. No label holds a tenant's name or a caller's text."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from safekv.gateway.identity import Identities
from safekv.gateway.limiter import Limiter
from safekv.gateway.upstream_check import UpstreamCheck

_SECONDS = (0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)


class Metrics(Collector):
    """Counts in plain numbers, as the library's own counters lock on each request."""

    def __init__(
        self, identities: Identities, limiter: Limiter, checks: Iterable[UpstreamCheck]
    ) -> None:
        self._identities, self._limiter, self._checks = identities, limiter, checks
        self._requests: Counter[tuple[str, int]] = Counter()
        self._buckets: Counter[tuple[str, int]] = Counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def count(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status] += 1
        if status == 200:
            self._buckets[route, bisect_left(_SECONDS, seconds)] += 1
            self._seconds[route] += seconds

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "safekv_gateway_requests",
            "Requests that ended, by route and status. 499 means that the caller left first.",
            labels=("route", "status"),
        )
        for (route, status), count in self._requests.items():
            requests.add_metric((route, str(status)), count)
        yield requests
        times = HistogramMetricFamily(
            "safekv_gateway_request_seconds",
            "Time from a request's headers to the end of its reply, for status 200.",
            labels=("route",),
        )
        bounds = [*map(str, _SECONDS), "+Inf"]
        for route, seconds in self._seconds.items():
            counts = accumulate(self._buckets[route, index] for index in range(len(bounds)))
            times.add_metric((route,), list(zip(bounds, counts, strict=True)), seconds)
        yield times
        yield GaugeMetricFamily(
            "safekv_gateway_open_requests", "Requests under way.", self._limiter.num_open
        )
        yield GaugeMetricFamily(
            "safekv_gateway_held_bytes",
            "Bytes that count against `max_total_held_bytes`.",
            self._limiter.num_bytes,
        )
        yield GaugeMetricFamily(
            "safekv_gateway_keys_stale",
            "1 while the keys file cannot be read, and its last good keys serve.",
            self._identities.is_stale,
        )
        checks = GaugeMetricFamily(
            "safekv_gateway_upstream_check",
            "1 for the outcome of each model's check on each route. One that `leaks` is closed.",
            labels=("model", "route", "outcome"),
        )
        for check in self._checks:
            for route, outcome in check.outcomes.items():
                checks.add_metric((check.model, route, outcome), 1)
        yield checks
