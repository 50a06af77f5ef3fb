"""Tier 2 as a Ray Serve deployment, which grows and shrinks with its backlog."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ray import serve

from detector.pool import Pool, Replica
from detector.settings import RaySettings
from detector.workers import ClassifierWorker, Setup

APPLICATION = "safekv-tier2"
_BATCHES_PER_REPLICA = 2
_CHECK_SECONDS = 2


class ServedClassifier(ClassifierWorker):
    def __init__(self, setup: Setup) -> None:
        self.start(setup)


class ServePool(Pool):
    """Here a `Replica` is a lane into the deployment. Serve sizes it by the busy lanes."""

    is_scalable = False

    def __init__(
        self,
        ray: RaySettings,
        setup: Setup,
        resources: Mapping[str, float],
        work: Callable[[Replica], Awaitable[None]],
    ) -> None:
        super().__init__(2, ClassifierWorker, resources, self._check, work)
        autoscaling = {
            "min_replicas": ray.tier2_replicas,
            "max_replicas": ray.tier2_max_replicas,
            "target_ongoing_requests": 1,
            "look_back_period_s": 10,
            "metrics_interval_s": 2,
            "upscale_delay_s": 5,
            "downscale_delay_s": 300,
        }
        deployment: Any = serve.deployment(
            ServedClassifier,
            autoscaling_config=autoscaling,
            max_ongoing_requests=_BATCHES_PER_REPLICA,
            ray_actor_options=dict(resources),
            logging_config={"enable_access_log": False},
        )
        self._application = deployment.bind(setup)
        self._handle: Any = None
        self._deploying = asyncio.Lock()
        self._states: Mapping[Any, int] = {}
        self._watch = asyncio.create_task(self._watch_states())
        self.scale((ray.tier2_max_replicas or 1) * _BATCHES_PER_REPLICA)

    def describe(self) -> list[dict[str, object]]:
        states = (state for state, count in self._states.items() for _ in range(count))
        return [{"ready": state == "RUNNING"} for state in states]

    async def close(self) -> None:
        self._watch.cancel()
        await super().close()
        if self._handle:
            await asyncio.to_thread(serve.delete, APPLICATION)

    async def _spawn(self) -> Any:
        async with self._deploying:
            self._handle = self._handle or await asyncio.to_thread(self._deploy)
        return self._handle

    def _retire(self, actor: Any) -> None:
        """Serve replaces its own replicas."""

    def _deploy(self) -> Any:
        serve.start(proxy_location="Disabled")
        return serve.run(self._application, name=APPLICATION, route_prefix=None)

    async def _check(self, lane: Replica) -> None:
        await lane.call("describe")

    async def _watch_states(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if self._handle:
                application = (await asyncio.to_thread(serve.status)).applications.get(APPLICATION)
                deployments = application.deployments.values() if application else ()
                self._states = next((dict(one.replica_states) for one in deployments), {})
