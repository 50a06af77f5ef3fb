"""Puts the detector together, and runs it until it is cancelled."""

import asyncio
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path

import msgspec

from configs.yaml_file import FileError
from detector.allowed import AllowedValues
from detector.cluster import ray_session
from detector.declaring import RequestApi, RequestTokenizer
from detector.evidence import AuditLog
from detector.ingress import Ingress
from detector.parts import Parts, TenantDirectory, Tokenize
from detector.reloader import Reloader
from detector.settings import DetectorSettings
from detector.state_lock import StateLock
from detector.store import SqliteStore, StoreError
from detector.web import cancel_on_signals, listen, serving
from detector.workers import Setup
from scheduler.core import Core
from scheduler.scheduler import Scheduler
from serving_hooks.templates import Template, read_templates
from tiers.classifier.fingerprint import classifier_fingerprint
from tiers.rules.rule_set import RuleSet, source_files

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_FAILED_STARTS = 2
_EXIT_SECONDS = 15


class ServiceError(Exception):
    """The detector cannot start with these settings, or cannot go on."""


@dataclass(frozen=True)
class Addresses:
    link: str
    admin: str
    admin_token: str = field(repr=False)


async def run_detector(
    settings: DetectorSettings,
    state_dir: Path,
    declared_file: Path | None,
    tenants: TenantDirectory,
    tokenize: Tokenize,
    api: RequestApi,
    on_ready: Callable[[Addresses], None],
) -> None:
    """Needs a process of its own: it sets Ray's environment, and handles the signals."""
    async with AsyncExitStack() as stack:
        try:
            rules, declared = _reloaders(settings, declared_file)
            lock = stack.enter_context(closing(StateLock(state_dir)))
            store = SqliteStore(state_dir)
            given = settings.admin.token
            token = given.get_secret_value() if given else store.secret("admin token")
            audit = stack.enter_context(closing(AuditLog(settings.audit)))
            allowed = AllowedValues(store)
            scheduler = _scheduler(settings, rules.content.allowing(allowed.values), store, audit)
            core = scheduler.core
            core.switch_declared_file(declared.content)
            stack.callback(store.flush)
            admin = settings.admin
            listener = stack.enter_context(listen(admin.host, admin.port, "detector.admin"))
            tokenizer = RequestTokenizer(core, api)
            ingress = Ingress(settings, tokenizer.receive, scheduler.stats.events)
            stack.callback(ingress.close)
            cancel_on_signals()
            ray = stack.enter_context(ray_session(settings.ray.address))
        except (FileError, StoreError, OSError, ValueError) as error:
            raise ServiceError(str(error)) from None
        # Ray has just put in a handler of its own.
        cancel_on_signals()

        from detector.admin import create_app
        from detector.pipeline import Pipeline

        setup = Setup(settings.for_workers(), secrets.token_bytes(32), state_dir)
        pipeline = Pipeline(settings, scheduler, setup, rules.content, allowed, ingress.send)
        stack.push_async_callback(pipeline.close)
        parts = Parts(
            settings,
            scheduler,
            pipeline,
            rules,
            declared,
            audit,
            store,
            ray,
            tenants,
            tokenize,
            api,
        )
        admin_url = await stack.enter_async_context(serving(create_app(parts, token), listener))

        async def announce() -> None:
            await _until_started(parts)
            lock.announce(ingress.address, admin_url, "" if given else token)
            if advice := tenants.advice(None):
                logger.warning(advice)
            on_ready(Addresses(ingress.address, admin_url, token))

        async def switch_declared(templates: list[Template]) -> None:
            core.switch_declared_file(templates)
            pipeline.notify()

        jobs = (
            ingress.run(pipeline.notify),
            rules.watch(pipeline.switch_rules),
            declared.watch(switch_declared),
            tokenizer.run(pipeline.notify),
            _keep_time(parts),
            _keep_saving(store),
            announce(),
        )
        for task in (tasks := list(map(asyncio.create_task, jobs))):
            stack.callback(task.cancel)
        await asyncio.gather(*tasks)


def _reloaders(
    settings: DetectorSettings, declared_file: Path | None
) -> tuple[Reloader[RuleSet], Reloader[list[Template]]]:
    files = [declared_file] if declared_file else []
    return (
        Reloader(
            "rules",
            partial(source_files, settings.tier1),
            partial(RuleSet.load, settings.tier1),
            attrgetter("version"),
        ),
        Reloader(
            "declared prefixes",
            files.copy,
            lambda: [template for path in files for template in read_templates(path)],
            msgspec.json.encode,
        ),
    )


def _scheduler(
    settings: DetectorSettings, rules: RuleSet, store: SqliteStore, audit: AuditLog
) -> Scheduler:
    try:
        weights, key = classifier_fingerprint(settings.tier2), settings.audit.key_bytes
        return Scheduler(
            Core(settings, rules.version, store, time.time, weights, key), audit.append
        )
    except msgspec.DecodeError:
        raise store.failure("an entry is damaged") from None


async def _keep_saving(store: SqliteStore) -> None:
    while True:
        await asyncio.to_thread(store.flush)
        await asyncio.sleep(_TICK_SECONDS)


async def _keep_time(parts: Parts) -> None:
    while parts.ray.is_alive:
        await asyncio.sleep(_TICK_SECONDS)
        parts.scheduler.tick()
        parts.pipeline.notify()
    # A driver cannot join another node, and its calls to the dead one may never return.
    last_resort = threading.Timer(_EXIT_SECONDS, os._exit, [2])
    last_resort.daemon = True
    last_resort.start()
    logger.error(message := "Ray's node has died, so the detector ends and must be started again")
    raise ServiceError(message)


async def _until_started(parts: Parts) -> None:
    for pool in parts.pipeline.pools.values():
        while pool.replicas and not any(replica.is_ready for replica in pool.replicas):
            if pool.num_restarts >= _FAILED_STARTS * len(pool.replicas):
                raise ServiceError(f"Tier {pool.tier} does not start: {pool.last_error}")
            await asyncio.sleep(0.05)
