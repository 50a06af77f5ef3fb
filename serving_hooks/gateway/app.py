"""The gateway: finds out who is calling, and lets the request reach the engine under their salt.

It keeps nothing that replicas would have to share.
"""

import asyncio
import logging
import re
from functools import partial
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.http import HttpProcessingError

from serving_hooks.gateway import body
from serving_hooks.gateway.identity import Identities
from serving_hooks.gateway.refusal import Refusal
from serving_hooks.gateway.relay import Relay
from serving_hooks.gateway.routes import ROUTES, Route
from serving_hooks.gateway.settings import GatewaySettings
from serving_hooks.scope import derive_salt

DROPPED_HEADER = "X-SafeKV-Dropped"
_BODY_SECONDS = 60
_MAX_BODY_BYTES = 16 * 2**20
_MAX_DEPTH = 64
_FIELD_NAME = re.compile(r"\w{1,64}", re.ASCII)


def create_app(settings: GatewaySettings) -> web.Application:
    """Serve it with `handler_cancellation=True`, so that a caller who leaves stops the engine."""
    gateway = _Gateway(settings)
    app = web.Application()
    app.cleanup_ctx.append(gateway.relay.connected)
    app.router.add_get("/health", _health)
    for route in ROUTES:
        app.router.add_route(route.method, route.path, partial(gateway.handle, route))
    app.router.add_route("*", "/{path:.*}", partial(_refuse_route, ROUTES))
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)
    return app


class _Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        if settings.upstream is None:
            raise ValueError("gateway.upstream is not set: give the engine's URL")
        if settings.salt_secret is None:
            raise ValueError("gateway.salt_secret is not set: try `openssl rand -hex 32`")
        if not settings.has_identity:
            raise ValueError("no caller could be identified: give gateway.tenants their key_hashes")
        key = settings.upstream_key
        self.relay = Relay(settings.upstream, key.get_secret_value() if key else None)
        self._identities = Identities(settings)
        self._secret = settings.salt_secret.get_secret_value().encode()

    async def handle(self, route: Route, request: web.Request) -> web.StreamResponse:
        try:
            caller = await self._identities.identify(request)
            tenant = caller.tenant
            salt = derive_salt(self._secret, tenant.account, user=caller.user, policy=tenant.policy)
            return await self._forward(route, request, salt)
        except Refusal as refusal:
            return refusal.as_response()

    async def _forward(self, route: Route, request: web.Request, salt: str) -> web.StreamResponse:
        if route.fields is None:
            return await self.relay.forward(request, _path(route, request, salt), None, salt, {})
        sent = body.parse(await _read(request, _MAX_BODY_BYTES), _MAX_DEPTH)
        confined, dropped = body.confine(sent, route, salt)
        names = ", ".join(filter(_FIELD_NAME.fullmatch, dropped[:16]))
        headers = {DROPPED_HEADER: names} if names else {}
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
    is_too_large = (request.content_length or 0) > max_bytes
    chunks, size = [], 0
    try:
        async with asyncio.timeout(None if request.content.is_eof() else _BODY_SECONDS):
            while not is_too_large and (chunk := await request.content.readany()):
                chunks.append(chunk)
                size += len(chunk)
                is_too_large = size > max_bytes
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refusal(400, "The body is cut short, or not encoded as its headers say.") from None
    if is_too_large:
        raise Refusal(413, f"The body is larger than the limit of {max_bytes:,} bytes.")
    return b"".join(chunks)


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _refuse_route(allowed: tuple[Route, ...], _: web.Request) -> web.Response:
    routes = ", ".join(f"{route.method} {route.path}" for route in allowed)
    reason = f"The gateway passes only routes on which it can keep tenants apart: {routes}."
    return Refusal(404, reason).as_response()


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the line at fault, which may hold a key or a prompt."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
