"""The admin API: its tokens, and the routes that only read. docs/api.md lists them all."""

import hmac
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from detector import dashboard, explain, metrics, status
from detector.controls import Controls, refusal
from detector.parts import Parts
from detector.store import StoreError

MAX_BODY_BYTES = 2**14


def create_app(parts: Parts, token: str) -> web.Application:
    reader = parts.settings.admin.read_token
    tokens = [token.encode()]
    read_tokens = [*tokens, *([reader.get_secret_value().encode()] if reader else [])]
    pages = dashboard.routes()
    open_paths = {"/health", "/ready", *(page.path for page in pages)}
    registry = metrics.registry(parts.scheduler.stats, partial(status.status, parts))

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, shown = request.headers.get("Authorization", "").partition(" ")
        valid = read_tokens if request.method == "GET" else tokens
        is_valid = any(
            hmac.compare_digest(shown.strip().encode(errors="replace"), t) for t in valid
        )
        if request.path not in open_paths and not (is_valid and scheme.lower() == "bearer"):
            raise refusal(web.HTTPUnauthorized, "the admin token is missing or wrong")
        try:
            return await handler(request)
        except StoreError as error:
            raise refusal(web.HTTPServiceUnavailable, str(error)) from None

    async def health(_: web.Request) -> web.Response:
        alive = parts.ray.is_alive
        return web.json_response({"alive": alive}, status=200 if alive else 503)

    async def ready(_: web.Request) -> web.Response:
        ready = status.is_ready(parts)
        return web.json_response({"ready": ready}, status=200 if ready else 503)

    async def scrape(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    async def report(request: web.Request) -> web.Response:
        return web.json_response(status.REPORTS[request.path.removeprefix("/v1/")](parts))

    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
    app.add_routes(
        [
            *pages,
            web.get("/health", health),
            web.get("/ready", ready),
            web.get("/metrics", scrape),
            *(web.get(f"/v1/{name}", report) for name in status.REPORTS),
            web.post("/v1/explain", partial(explain.answer, parts)),
            *Controls(parts).routes(),
        ]
    )
    return app
