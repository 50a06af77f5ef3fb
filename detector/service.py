"""Puts the detector together, and runs it until it is cancelled."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from detector.cluster import ray_session
from detector.coordinator import Coordinator
from detector.evidence import AuditLog
from detector.ingress import Ingress
from detector.reloader import Reloader
from detector.settings import DetectorSettings
from detector.web import cancel_on_signals, listen, serving

if TYPE_CHECKING:
    from detector.pipeline import Pipeline

_TICK_SECONDS = 0.5
_FAILED_STARTS = 2


class StartError(Exception):
    """The detector cannot run with these settings."""


@dataclass(frozen=True)
class Addresses:
    link: str
    admin: str
    admin_token: str = field(repr=False)


async def run_detector(
    settings: DetectorSettings,
    pseudonym_of: Callable[[str], str],
    on_ready: Callable[[Addresses], None],
) -> None:
    """Needs a process of its own: it sets Ray's environment, and handles the signals."""
    token = settings.admin.token.get_secret_value() if settings.admin.token else secrets.token_hex()
    reloader = Reloader(settings.tier1)
    async with AsyncExitStack() as stack:
        try:
            audit = stack.enter_context(closing(AuditLog(settings.audit)))
        except ValueError as error:
            raise StartError(str(error)) from None
        coordinator = Coordinator(settings, reloader.rules.version, time.monotonic, audit.append)
        try:
            listener = stack.enter_context(
                listen(settings.admin.host, settings.admin.port, "detector.admin")
            )
            ingress = stack.enter_context(closing(Ingress(coordinator)))
            cancel_on_signals()
            stack.enter_context(ray_session(settings.ray.address))
        except OSError as error:
            raise StartError(str(error)) from None
        # Ray has just put in a handler of its own.
        cancel_on_signals()

        from detector.admin import Admin
        from detector.pipeline import Pipeline

        pipeline = Pipeline(coordinator, reloader.rules, ingress.send_orders)
        stack.push_async_callback(pipeline.close)
        admin = Admin(coordinator, pipeline, reloader, audit, token, pseudonym_of)
        admin_url = await stack.enter_async_context(serving(admin.app, listener))
        tasks = [
            asyncio.create_task(ingress.run(pipeline.notify)),
            asyncio.create_task(reloader.watch(pipeline.switch_rules)),
            asyncio.create_task(_keep_time(coordinator, pipeline)),
        ]
        for task in tasks:
            stack.callback(task.cancel)
        await _until_started(pipeline)
        on_ready(Addresses(ingress.address, admin_url, token))
        await asyncio.gather(*tasks)


async def _keep_time(coordinator: Coordinator, pipeline: "Pipeline") -> None:
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        coordinator.tick()
        pipeline.notify()


async def _until_started(pipeline: "Pipeline") -> None:
    for pool in pipeline.pools.values():
        while pool.replicas and not any(replica.is_ready for replica in pool.replicas):
            if pool.num_restarts >= _FAILED_STARTS * len(pool.replicas):
                raise StartError(f"Tier {pool.tier} does not start: {pool.last_error}")
            await asyncio.sleep(0.05)
