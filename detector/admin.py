"""The admin API: its tokens, and the routes that only read. docs/api.md lists them all."""

import asyncio
import hmac
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from detector import dashboard, explain, metrics, savings, status
from detector.allow_routes import AllowRoutes
from detector.controls import Controls, actor, read_query, refusal
from detector.declare_routes import DeclareRoutes
from detector.parts import Parts
from detector.prefix_pages import PrefixPages, Query
from detector.settings import ADMIN
from detector.store import StoreError

MAX_BODY_BYTES = 2**14


def create_app(parts: Parts, token: str) -> web.Application:
    admin = parts.settings.admin
    tokens = {ADMIN: token} | {name: t.get_secret_value() for name, t in admin.named_tokens.items()}
    read_token = admin.read_token.get_secret_value() if admin.read_token else token
    prefixes = PrefixPages(parts.scheduler.prefixes)
    pages = list(dashboard.routes())
    open_paths = {"/health", "/ready", *(page.path for page in pages)}
    registry = metrics.registry(parts.scheduler.stats, partial(status.status, parts))

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        actor.set(next((name for name, one in tokens.items() if _shows(request, one)), ""))
        if request.path not in open_paths and not actor.get():
            if not _shows(request, read_token):
                raise refusal(web.HTTPUnauthorized, "the admin token is missing or wrong")
            if request.method != "GET" or request.path == "/v1/allowed":
                raise refusal(
                    web.HTTPUnauthorized, "this needs the admin token, not the read token"
                )
        try:
            return await handler(request)
        except StoreError as error:
            raise refusal(web.HTTPServiceUnavailable, str(error)) from None
        finally:
            if request.method == "POST":
                prefixes.forget()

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

    async def usage(_: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(status.usage, parts))

    async def access(_: web.Request) -> web.Response:
        return web.json_response({"is_admin": bool(actor.get()), "name": actor.get() or None})

    async def list_prefixes(request: web.Request) -> web.Response:
        page = prefixes.page(read_query(request, Query))
        return web.Response(body=msgspec.json.encode(page), content_type="application/json")

    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
    app.add_routes(
        [
            *pages,
            web.get("/health", health),
            web.get("/ready", ready),
            web.get("/metrics", scrape),
            web.get("/v1/access", access),
            web.get("/v1/usage", usage),
            web.get("/v1/savings", partial(savings.answer, parts)),
            web.get("/v1/savings.csv", partial(savings.answer_csv, parts)),
            web.get("/v1/prefixes", list_prefixes),
            *(web.get(f"/v1/{name}", report) for name in status.REPORTS),
            web.post("/v1/explain", partial(explain.answer, parts)),
            web.post("/v1/findings", partial(explain.findings, parts)),
            *Controls(parts).routes(),
            *AllowRoutes(parts).routes(),
            *DeclareRoutes(parts).routes(),
        ]
    )
    return app


def _shows(request: web.Request, token: str) -> bool:
    scheme, _, shown = request.headers.get("Authorization", "").partition(" ")
    is_equal = hmac.compare_digest(shown.strip().encode(errors="replace"), token.encode())
    return is_equal and scheme.lower() == "bearer"
