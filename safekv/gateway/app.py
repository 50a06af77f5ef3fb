"""The gateway: finds out who is calling, and lets the request reach the engine under their salt.

It keeps nothing that replicas would have to share.
"""

import logging
import re
import time
from functools import partial
from urllib.parse import urlencode

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from safekv.gateway import body
from safekv.gateway.identity import Identities, shows_secret
from safekv.gateway.limiter import Admission, Limiter
from safekv.gateway.metrics import Metrics
from safekv.gateway.parsing import parse
from safekv.gateway.receive import decompress, receive
from safekv.gateway.refusal import Refusal, unauthorized
from safekv.gateway.relay import Call, Upload
from safekv.gateway.routes import ROUTES, Route
from safekv.gateway.session import SESSION_HEADER, conversation_of, session_headers
from safekv.gateway.settings import GatewaySettings, Tenant
from safekv.gateway.upstreams import NO_MODEL, Upstreams
from serving_hooks.scope import Policy

DROPPED_HEADER = "X-SafeKV-Dropped"
_MAX_SALTS = 10_000
_CALLER_LEFT = 499
_SMALL_BODY_BYTES = 2**14
"""A smaller body takes about a millisecond at most, so it need not wait for its turn."""
_FIELD_NAME = re.compile(r"\w{1,64}", re.ASCII)
_MODEL_NAME = re.compile(r"/?\w[\w.:@+-]*(/\w[\w.:@+-]*)*", re.ASCII)


def create_app(settings: GatewaySettings) -> web.Application:
    """Serve it with `detector.web.serving`, which bounds connections and decompresses nothing."""
    gateway = _Gateway(settings)
    app = web.Application(handler_args={"keepalive_timeout": settings.idle_seconds})
    app.cleanup_ctx.append(gateway.identities.kept_current)
    app.cleanup_ctx.extend(relay.connected for relay in gateway.upstreams.relays.values())
    if settings.check_upstream:
        app.cleanup_ctx.extend(check.running for check in gateway.upstreams.checks.values())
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
        self.upstreams = Upstreams(settings)
        if settings.salt_secret is None:
            raise ValueError("gateway.salt_secret is not set: try `openssl rand -hex 32`")
        if not settings.has_identity:
            raise ValueError(
                "no caller could be identified: set gateway.keys_file, gateway.jwt or"
                " gateway.proxy, or give gateway.tenants their key_hashes"
            )
        self.identities = Identities(settings)
        self._limiter = Limiter(settings)
        self._metrics = Metrics(self.identities, self._limiter, self.upstreams.checks.values())
        self._settings = settings
        self._salts: dict[tuple[str, Policy | None, str], str] = {}

    async def handle(self, route: Route, request: web.Request) -> web.StreamResponse:
        started, status = time.monotonic(), _CALLER_LEFT
        try:
            tenant, user = await self.identities.identify(request)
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
        if route.fields:
            call = await _read_call(route, request, salt, admission)
        elif route.name == "models" and self.upstreams.models:
            return self.upstreams.describe(request.match_info.get("model"))
        else:
            response_id = request.match_info.get("id")
            tag = body.check_response_id(response_id, salt) if response_id else ""
            session = session_headers(salt, request.headers.get(SESSION_HEADER, ""))
            call = Call(
                self.upstreams.model_with(tag), _path(route, request), salt, admission, session
            )
        return await self.upstreams.relay_for(call.model, route).forward(request, call)


async def _read_call(route: Route, request: web.Request, salt: str, admission: Admission) -> Call:
    """A function of its own, so that the caller's body is freed before the reply is awaited."""
    raw, encoding = await receive(request, admission), request.headers.get(hdrs.CONTENT_ENCODING)
    if len(raw) < _SMALL_BODY_BYTES and not encoding:
        return _rewrite(route, request, raw, salt, admission)
    async with admission.turn:
        raw = await decompress(raw, encoding or "", admission)
        return _rewrite(route, request, raw, salt, admission)


def _rewrite(
    route: Route, request: web.Request, raw: bytes, salt: str, admission: Admission
) -> Call:
    sent = parse(raw, admission.limits.max_depth)
    confined, dropped = body.confine(sent, route, salt)
    conversation = request.headers.get(SESSION_HEADER) or conversation_of(route, sent)
    call = Call(
        body.model_of(sent),
        route.path,
        salt,
        admission,
        session_headers(salt, conversation),
        Upload(confined, admission),
    )
    if dropped:
        call.reply_headers[DROPPED_HEADER] = ", ".join(filter(_FIELD_NAME.fullmatch, dropped[:16]))
    return call


def _path(route: Route, request: web.Request) -> str:
    """Built from the route, so that nothing unchecked in the caller's URL reaches the engine."""
    if (model := request.match_info.get("model")) is not None and not _MODEL_NAME.fullmatch(model):
        raise Refusal(404, NO_MODEL)
    query = urlencode({name: request.query[name] for name in route.query if name in request.query})
    return route.path.format_map(request.match_info) + (f"?{query}" if query else "")


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the line at fault, which may hold a key or a prompt."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
