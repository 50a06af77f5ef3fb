"""When an engine computes a promoted prefix itself, so that it has a copy to lend.

Only voters' requests lead here. If a default tenant's could, it would move what others see.
"""

from collections.abc import Callable

from scheduler.engines import Engine, Engines
from scheduler.prefix_tree import Node
from scheduler.request import Request, Status
from scheduler.settings import SeedSettings
from serving_hooks import wire
from serving_hooks.blocks import BYTES_PER_TOKEN


class Seeding:
    def __init__(
        self, settings: SeedSettings, engines: Engines, clock: Callable[[], float]
    ) -> None:
        self._settings = settings
        self._engines = engines
        self._clock = clock
        self._requests: dict[Request, None] = {}
        self._busy_until: dict[str, float] = {}
        """For each engine, when its budget will have paid for the seeds so far."""

    def note(self, request: Request) -> None:
        """It has arrived, or has been read."""
        if self._settings.tokens_per_minute:
            self._requests[request] = None

    def order_seeds(self, *, is_live: bool) -> None:
        now = self._clock()
        self._busy_until = {boot: t for boot, t in self._busy_until.items() if t > now}
        # One that is still being read would have each part of its prefix seeded in turn.
        done = [one for one in self._requests if one.status in (Status.IDLE, Status.RELEASED)]
        for request in done:
            del self._requests[request]
            path = [node for node in request.held_tip.path() if node.is_promoted]
            for engine in self._engines.of_model(path[0].model) if path and is_live else ():
                self._consider(engine, path, request, now)

    def _consider(self, engine: Engine, path: list[Node], request: Request, now: float) -> None:
        node, boot, is_here = path[-1], engine.boot, request.engine == engine.boot
        has_copy = all(one.copies.get(boot) for one in path)
        # Whether this request was served from the cache is left aside: any tenant can change that.
        if has_copy and not engine.hello.needs_seeds and (is_here or boot not in node.used_at):
            node.used_at[boot] = now
        if boot in node.used_at and now - node.used_at[boot] < self._settings.interval_seconds:
            return
        # Up to a minute's budget may be spent at once.
        busy_until = self._busy_until.get(boot, now)
        if busy_until - now < 60:
            tokens = node.prefix()
            minutes = len(tokens) / BYTES_PER_TOKEN / self._settings.tokens_per_minute
            self._busy_until[boot], node.used_at[boot] = busy_until + 60 * minutes, now
            self._engines.order(engine, wire.Seed, adapter=node.adapter, tokens=tokens)
