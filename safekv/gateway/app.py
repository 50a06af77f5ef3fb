"""The gateway: finds out who is calling, and lets the request reach the engine under their salt.

It keeps nothing that replicas would have to share.
"""

import asyncio
import logging
import re
from functools import partial
from urllib.parse import urlencode

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from safekv.gateway import body
from safekv.gateway.identity import Identities
from safekv.gateway.limiter import Limiter
from safekv.gateway.refusal import Refusal
from safekv.gateway.relay import Relay
from safekv.gateway.routes import ROUTES, Route
from safekv.gateway.settings import GatewaySettings, Limits, Tenant
from serving_hooks.scope import Policy

DROPPED_HEADER = "X-SafeKV-Dropped"
_BODY_SECONDS = 60
_MAX_SALTS = 10_000
_FIELD_NAME = re.compile(r"\w{1,64}", re.ASCII)


def create_app(settings: GatewaySettings) -> web.Application:
    """Serve it with `handler_cancellation=True`, so that a caller who leaves stops the engine."""
    gateway = _Gateway(settings)
    app = web.Application()
    app.cleanup_ctx.extend([gateway.relay.connected, gateway.identities.kept_current])
    app.router.add_get("/health", _health)
    routes = [
        route.allowing(settings.extra_fields) for route in ROUTES if route.name in settings.routes
    ]
    for route in routes:
        app.router.add_route(route.method, route.path, partial(gateway.handle, route))
    app.router.add_route("*", "/{path:.*}", partial(_refuse_route, routes))
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)
    return app


class _Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        if settings.upstream is None:
            raise ValueError("gateway.upstream is not set: give the engine's URL")
        if settings.salt_secret is None:
            raise ValueError("gateway.salt_secret is not set: try `openssl rand -hex 32`")
        if not settings.has_identity:
            raise ValueError(
                "no caller could be identified: set gateway.keys_file, gateway.jwt or"
                " gateway.proxy, or give gateway.tenants their key_hashes"
            )
        key = settings.upstream_key
        self.relay = Relay(settings.upstream, key.get_secret_value() if key else None)
        self.identities = Identities(settings)
        self._limiter = Limiter(settings)
        self._settings = settings
        self._salts: dict[tuple[str, Policy | None, str], str] = {}

    async def handle(self, route: Route, request: web.Request) -> web.StreamResponse:
        try:
            tenant, user = await self.identities.identify(request)
            allowance = self._limiter.admit(tenant.name)
            try:
                salt = self._salt_of(tenant, user)
                return await self._forward(route, request, salt, allowance.limits)
            finally:
                allowance.release()
        except Refusal as refusal:
            return refusal.as_response()

    def _salt_of(self, tenant: Tenant, user: str) -> str:
        """Remembered, because deriving it costs as much as all else that the gateway adds."""
        if (salt := self._salts.get((tenant.name, tenant.policy, user))) is None:
            if len(self._salts) >= _MAX_SALTS:
                self._salts.clear()
            salt = self._settings.salt_of(tenant, user)
            self._salts[tenant.name, tenant.policy, user] = salt
        return salt

    async def _forward(
        self, route: Route, request: web.Request, salt: str, limits: Limits
    ) -> web.StreamResponse:
        if route.fields is None:
            return await self.relay.forward(request, _path(route, request, salt), None, salt, {})
        sent = body.parse(await _read(request, limits.max_body_bytes), limits.max_depth)
        confined, dropped = body.confine(sent, route, salt)
        headers = {}
        if dropped:
            headers[DROPPED_HEADER] = ", ".join(filter(_FIELD_NAME.fullmatch, dropped[:16]))
        return await self.relay.forward(request, route.path, confined, salt, headers)


def _path(route: Route, request: web.Request, salt: str) -> str:
    """Built from the route, so that nothing unchecked in the caller's URL reaches the engine."""
    if (response_id := request.match_info.get("id")) is not None:
        body.check_response_id(response_id, salt)
    query = urlencode({name: request.query[name] for name in route.query if name in request.query})
    return route.path.format(id=response_id) + (f"?{query}" if query else "")


async def _read(request: web.Request, max_bytes: int) -> bytes:
    # The stated length refuses a large body before it is sent. The count catches a chunked or a
    # compressed one.
    if (request.content_length or 0) <= max_bytes:
        stream = request.content
        try:
            raw = stream.read_nowait() if stream.is_eof() else await _receive(stream, max_bytes)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise Refusal(400, "The body is cut short, or not encoded as stated.") from None
        if len(raw) <= max_bytes:
            return raw
    raise Refusal(413, f"The body is larger than the limit of {max_bytes:,} bytes.")


async def _receive(stream: StreamReader, max_bytes: int) -> bytes:
    raw = bytearray()
    async with asyncio.timeout(_BODY_SECONDS):
        while len(raw) <= max_bytes and (chunk := await stream.readany()):
            raw += chunk
    return bytes(raw)


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _refuse_route(allowed: list[Route], _: web.Request) -> web.Response:
    routes = ", ".join(f"{route.method} {route.path}" for route in allowed)
    reason = f"The gateway passes only routes on which it can keep tenants apart: {routes}."
    return Refusal(404, reason).as_response()


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the line at fault, which may hold a key or a prompt."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
