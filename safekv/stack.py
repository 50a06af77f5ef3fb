"""The whole product on one machine: the detector, the gateway and, by default, an engine."""

import asyncio
import logging
import socket
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
from aiohttp import web
from pydantic import BaseModel, SecretStr

from detector.service import Addresses
from detector.state_lock import StateLock
from detector.store import SqliteStore, StoreError
from detector.web import listen, serving, url_of
from safekv.admin_client import AdminClient
from safekv.detector_process import DetectorProcess
from safekv.errors import UserError
from safekv.gateway.app import create_app as create_gateway
from safekv.gateway.keys import hash_key
from safekv.gateway.settings import GatewaySettings, Tenant, Upstream
from safekv.settings import Settings
from serving_hooks.link_security import EngineKey
from serving_hooks.scope import Policy
from serving_hooks.settings import HookSettings

logger = logging.getLogger(__name__)

TRIAL_TENANTS = tuple(f"tenant-{letter}" for letter in "abcdef")
_LINK_SECONDS = 15
_RESTART_SECONDS = 2

Section = TypeVar("Section", bound=BaseModel)


@dataclass(frozen=True)
class Stack:
    """What the ready file holds."""

    gateway: str
    admin: str
    admin_token: str = field(repr=False)
    model: str
    keys: dict[str, str] = field(repr=False)
    """The trial tenants' API keys. Empty if the settings name tenants of their own."""


def updated(section: Section, **changes: Any) -> Section:
    return section.model_copy(update=changes)


@asynccontextmanager
async def running_stack(
    settings: Settings,
    progress: Callable[[str], None] = lambda step: None,
    log_level: int = logging.WARNING,
) -> AsyncIterator[Stack]:
    """Fronts the engines that the gateway's settings name, and else starts the embedded one."""
    async with AsyncExitStack() as stack:
        gateway, keys = _with_generated_secrets(settings)
        try:
            front = stack.enter_context(listen(gateway.host, gateway.port, "gateway"))
        except OSError as error:
            raise UserError(error) from None
        back = None
        if not (gateway.upstream or gateway.upstreams):
            back = stack.enter_context(listen("127.0.0.1", 0, "engine"))
            gateway = updated(gateway, upstream=url_of(back), check_upstream=False)
            if "listen" not in settings.detector.model_fields_set:
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
                link = f"ipc://{folder}/link"
                settings = updated(settings, detector=updated(settings.detector, listen=link))
        else:
            await _served_model(gateway)
        settings = _with_free_admin_port(updated(settings, gateway=gateway))

        progress("Starting Ray and the three tiers")
        supervisor = _Supervisor(settings, log_level)
        stack.push_async_callback(supervisor.stop)
        await supervisor.spawn()
        if back:
            progress(f"Loading {settings.engine.model} (downloaded once)")
            await stack.enter_async_context(serving(await _embedded_engine(settings), back))
        progress("Waiting for the tiers to load")
        addresses = await supervisor.ready()
        await _until_linked(AdminClient(addresses.admin, addresses.admin_token), addresses.link)
        url = await stack.enter_async_context(serving(create_gateway(gateway), front))
        yield Stack(url, addresses.admin, addresses.admin_token, await _served_model(gateway), keys)


class _Supervisor:
    """Starts the detector again, at the same addresses, if it ends."""

    def __init__(self, settings: Settings, log_level: int) -> None:
        self._settings = settings
        self._log_level = log_level
        self._child: DetectorProcess | None = None
        self._watch: asyncio.Task[None] | None = None

    async def spawn(self) -> None:
        self._child = await DetectorProcess.spawn(self._settings, self._log_level)

    async def ready(self) -> Addresses:
        assert self._child
        addresses = await self._child.ready()
        detector, port = self._settings.detector, int(addresses.admin.rpartition(":")[2])
        admin = updated(detector.admin, port=port)
        self._settings = updated(self._settings, detector=updated(detector, admin=admin))
        self._watch = self._watch or asyncio.create_task(self._restart_when_it_ends())
        return addresses

    async def stop(self) -> None:
        if self._watch:
            self._watch.cancel()
        if self._child:
            await self._child.stop()

    async def _restart_when_it_ends(self) -> None:
        while self._child:
            await self._child.process.wait()
            logger.error("The detector ended. Tenants are served apart until it is back")
            await self._child.stop()
            await asyncio.sleep(_RESTART_SECONDS)
            await self.spawn()
            try:
                await self.ready()
            except UserError as error:
                logger.error("The detector does not start", extra={"cause": str(error)})


def _with_generated_secrets(settings: Settings) -> tuple[GatewaySettings, dict[str, str]]:
    """A salt secret if there is none, and trial keys if no credential is configured."""
    gateway = settings.gateway
    try:
        StateLock(settings.state_dir).close()  # The detector would find out, after the model loads.
        store = SqliteStore(settings.state_dir)
        gateway = updated(
            gateway, salt_secret=gateway.salt_secret or SecretStr(store.secret("salt"))
        )
        if gateway.has_identity:
            return gateway, {}
        policy = None if "default_policy" in gateway.model_fields_set else Policy.DETECTED
        trial = gateway.tenants or [Tenant(name=name, policy=policy) for name in TRIAL_TENANTS]
        keys = {one.name: f"skv-{store.secret(f'key of {one.name}')}" for one in trial}
    except (StoreError, OSError) as error:
        raise UserError(error) from None
    tenants = tuple(updated(one, key_hashes=(hash_key(keys[one.name]),)) for one in trial)
    return updated(gateway, tenants=tenants), keys


def _with_free_admin_port(settings: Settings) -> Settings:
    """Unless the settings name a port."""
    detector = settings.detector
    if "port" not in detector.admin.model_fields_set:
        detector = updated(detector, admin=updated(detector.admin, port=0))
    return updated(settings, detector=detector)


async def _embedded_engine(settings: Settings) -> web.Application:
    secret = settings.detector.link_secret
    hook = HookSettings(
        detector=settings.detector.listen.replace("://0.0.0.0:", "://127.0.0.1:"),
        link_key=EngineKey.derive(secret.get_secret_value()).export() if secret else None,
        declared=str(settings.declared) if settings.declared else None,
        engine_name=f"embedded@{socket.gethostname()}"[:128],
    )

    def load() -> web.Application:
        from safekv.embedded.server import create_app

        return create_app(settings.engine, hook)

    try:
        return await asyncio.to_thread(load)
    except ValueError as error:
        raise UserError(error) from None


def _upstream(gateway: GatewaySettings, model: str | None = None) -> Upstream:
    """This model's, or the first one."""
    if upstream := gateway.upstream_of(model or next(iter(gateway.upstreams), "")):
        return upstream
    raise UserError(f"detector.tier3.model: gateway.upstreams does not list {model!r}")


async def _served_model(gateway: GatewaySettings) -> str:
    if gateway.upstreams:
        return next(iter(gateway.upstreams))  # One engine that is down must not stop the others.
    key, timeout = gateway.upstream_key, aiohttp.ClientTimeout(total=30)
    headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
    try:
        async with aiohttp.request(
            "GET", f"{gateway.upstream}/v1/models", headers=headers, timeout=timeout
        ) as reply:
            if reply.status == 200:
                return str((await reply.json())["data"][0]["id"])
            cause = f"it answers with status {reply.status}"
    except (aiohttp.ClientError, TimeoutError, LookupError, TypeError, ValueError) as error:
        cause = type(error).__name__
    raise UserError(
        f"gateway.upstream: no model is listed at {gateway.upstream}/v1/models: {cause}"
    )


async def _until_linked(admin: AdminClient, link: str) -> None:
    try:
        await admin.until(lambda s: any(one["connected"] for one in s["engines"]), _LINK_SECONDS)
    except TimeoutError:
        logger.warning(f"No engine has connected, so nothing is shared. Set SAFEKV_DETECTOR={link}")
