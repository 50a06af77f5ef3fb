"""The gateway's Prometheus metrics. No label holds a tenant's name or a caller's text."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from safekv.gateway.identity import Identities
from safekv.gateway.limiter import Limiter
from safekv.gateway.upstream_check import UpstreamCheck

_SECONDS = (0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics(Collector):
    def __init__(self, identities: Identities, limiter: Limiter, check: UpstreamCheck) -> None:
        self._identities, self._limiter, self._check = identities, limiter, check
        self.registry = CollectorRegistry()
        self._requests = Counter(
            "safekv_gateway_requests",
            "Requests that ended, by route and status. 499 means that the caller left first.",
            ("route", "status"),
            registry=self.registry,
        )
        self._seconds = Histogram(
            "safekv_gateway_request_seconds",
            "Time from a request's headers to the end of its reply, for status 200.",
            ("route",),
            buckets=_SECONDS,
            registry=self.registry,
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._seconds.labels(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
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
            "1 for the outcome of each route's check. A route that `leaks` is closed.",
            labels=("route", "outcome"),
        )
        for route, outcome in self._check.outcomes.items():
            checks.add_metric((route, outcome), 1)
        yield checks
