"""The gateway: finds out who is calling, and lets the request reach the engine under their salt.

It keeps nothing that replicas would have to share.
"""

import logging
import re
import time
from functools import partial
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from safekv.gateway import body
from safekv.gateway.identity import Identities, shows_secret
from safekv.gateway.limiter import Admission, Limiter
from safekv.gateway.metrics import Metrics
from safekv.gateway.parsing import parse
from safekv.gateway.receive import decompress, receive
from safekv.gateway.refusal import Refusal, unauthorized
from safekv.gateway.relay import Call, Relay, Upload
from safekv.gateway.routes import ROUTES, Route
from safekv.gateway.session import SESSION_HEADER, conversation_of, session_headers
from safekv.gateway.settings import GatewaySettings, Tenant
from safekv.gateway.upstream_check import UpstreamCheck
from serving_hooks.scope import Policy

DROPPED_HEADER = "X-SafeKV-Dropped"
_MAX_SALTS = 10_000
_CALLER_LEFT = 499
_FIELD_NAME = re.compile(r"\w{1,64}", re.ASCII)
_MODEL_NAME = re.compile(r"/?\w[\w.:@+-]*(/\w[\w.:@+-]*)*", re.ASCII)
_CLOSED = "This route is closed, because the engine does not keep tenants' caches apart on it."


def create_app(settings: GatewaySettings) -> web.Application:
    """Serve it with `detector.web.serving`, which bounds connections and decompresses nothing."""
    gateway = _Gateway(settings)
    app = web.Application(handler_args={"keepalive_timeout": settings.idle_seconds})
    app.cleanup_ctx.extend([gateway.relay.connected, gateway.identities.kept_current])
    if settings.check_upstream:
        app.cleanup_ctx.append(gateway.check.running)
    app.router.add_get("/health", _health)
    if settings.metrics_token:
        app.router.add_get("/metrics", gateway.show_metrics)
    routes = [
        route.allowing(settings.extra_fields) for route in ROUTES if route.name in settings.routes
    ]
    for route in routes:
        app.router.add_route(route.method, route.pattern, partial(gateway.handle, route))
    app.router.add_route("*", "/{path:.*}", partial(gateway.refuse_route, routes))
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)
    return app


class _Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        if settings.upstream is None:
            raise ValueError("gateway.upstream is not set: give --config, or run `safekv init URL`")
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
        self.check = UpstreamCheck(settings)
        self._limiter = Limiter(settings)
        self._metrics = Metrics(self.identities, self._limiter, self.check)
        self._settings = settings
        self._salts: dict[tuple[str, Policy | None, str], str] = {}

    async def handle(self, route: Route, request: web.Request) -> web.StreamResponse:
        started, status = time.monotonic(), _CALLER_LEFT
        try:
            tenant, user = await self.identities.identify(request)
            if self.check.outcomes.get(route.name) == "leaks":
                raise Refusal(503, _CLOSED)
            with self._limiter.admit(tenant.name) as admission:
                salt = self._salt_of(tenant, user)
                response = await self._forward(route, request, salt, admission)
            status = response.status
            return response
        except Refusal as refusal:
            status = refusal.status
            return refusal.as_response()
        except Exception:
            status = 500
            raise
        finally:
            self._metrics.count(route.name, status, time.monotonic() - started)

    async def show_metrics(self, request: web.Request) -> web.Response:
        if not shows_secret(request, self._settings.metrics_token):
            return unauthorized("Send gateway.metrics_token as a bearer token.").as_response()
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(self._metrics.registry), headers=headers)

    async def refuse_route(self, allowed: list[Route], _: web.Request) -> web.Response:
        self._metrics.count("other", 404, 0)
        routes = ", ".join(f"{route.method} {route.path}" for route in allowed)
        reason = f"The gateway passes only routes on which it can keep tenants apart: {routes}."
        return Refusal(404, reason).as_response()

    def _salt_of(self, tenant: Tenant, user: str) -> str:
        """Remembered, because deriving it costs as much as all else that the gateway adds."""
        if (salt := self._salts.get(scope := (tenant.name, tenant.policy, user))) is None:
            if len(self._salts) >= _MAX_SALTS:
                self._salts.clear()
            salt = self._salts[scope] = self._settings.salt_of(tenant, user)
        return salt

    async def _forward(
        self, route: Route, request: web.Request, salt: str, admission: Admission
    ) -> web.StreamResponse:
        if route.fields is None:
            session = session_headers(salt, request.headers.get(SESSION_HEADER, ""))
            call = Call(_path(route, request, salt), salt, admission, session)
        else:
            call = await _rewrite(route, request, salt, admission)
        return await self.relay.forward(request, call)


async def _rewrite(route: Route, request: web.Request, salt: str, admission: Admission) -> Call:
    """A function of its own, so that the caller's body is freed before the reply is awaited."""
    raw = await receive(request, admission)
    async with admission.turn:
        if encoding := request.headers.get("Content-Encoding"):
            raw = await decompress(raw, encoding, admission)
        sent = parse(raw, admission.limits.max_depth)
        confined, dropped = body.confine(sent, route, salt)
        conversation = request.headers.get(SESSION_HEADER) or conversation_of(route, sent)
    call = Call(
        route.path,
        salt,
        admission,
        session_headers(salt, conversation),
        Upload(confined, admission),
    )
    if dropped:
        call.reply_headers[DROPPED_HEADER] = ", ".join(filter(_FIELD_NAME.fullmatch, dropped[:16]))
    return call


def _path(route: Route, request: web.Request, salt: str) -> str:
    """Built from the route, so that nothing unchecked in the caller's URL reaches the engine."""
    if (response_id := request.match_info.get("id")) is not None:
        body.check_response_id(response_id, salt)
    if (model := request.match_info.get("model")) is not None and not _MODEL_NAME.fullmatch(model):
        raise Refusal(404, "No model has this name.")
    query = urlencode({name: request.query[name] for name in route.query if name in request.query})
    return route.path.format(id=response_id, model=model) + (f"?{query}" if query else "")


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the line at fault, which may hold a key or a prompt."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
