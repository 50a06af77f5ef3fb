"""The admin API. docs/operations.md lists its routes."""

import hmac
import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field, ValidationError, model_validator

from configs.section import Section
from configs.yaml_file import FileError
from detector import dashboard, metrics
from detector.coordinator import Coordinator
from detector.evidence import AuditLog
from detector.pipeline import Pipeline
from detector.reloader import Reloader
from detector.settings import ModeName, ReplicaCount
from detector.status import is_ready, prefixes, status
from scheduler.prefix_tree import Run

MAX_BODY_BYTES = 2**14

Body = TypeVar("Body", bound=Section)


class Scale(Section):
    tier: Literal[1, 2, 3]
    replicas: ReplicaCount


class Switch(Section):
    mode: ModeName


class Demote(Section):
    prefix: str | None = None
    tenant: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    all: bool = False
    seconds: Annotated[float, Field(ge=0, le=1e9)] | None = None

    @model_validator(mode="after")
    def _names_one_target(self) -> Self:
        if (self.prefix is not None) + (self.tenant is not None) + self.all != 1:
            raise ValueError("give exactly one of `prefix`, `tenant` and `all`")
        return self


class Admin:
    def __init__(
        self,
        coordinator: Coordinator,
        pipeline: Pipeline,
        reloader: Reloader,
        audit: AuditLog,
        token: str,
        pseudonym_of: Callable[[str], str],
    ) -> None:
        self._coordinator = coordinator
        self._pipeline = pipeline
        self._reloader = reloader
        self._audit = audit
        self._tokens = [token.encode()]
        reader = coordinator.settings.admin.read_token
        self._read_tokens = [
            *self._tokens,
            *([reader.get_secret_value().encode()] if reader else []),
        ]
        self._pseudonym_of = pseudonym_of
        self._metrics = metrics.registry(coordinator.tally, self._snapshot)
        self.app = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY_BYTES)
        pages = dashboard.routes()
        self._open_paths = {"/health", "/ready", *(page.path for page in pages)}
        self.app.add_routes(
            [
                *pages,
                web.get("/health", self._health),
                web.get("/ready", self._ready),
                web.get("/metrics", self._scrape),
                web.get("/v1/status", self._status),
                web.get("/v1/prefixes", self._prefixes),
                web.post("/v1/scale", self._scale),
                web.post("/v1/rules/reload", self._reload),
                web.post("/v1/demote", self._demote),
                web.post("/v1/mode", self._switch),
            ]
        )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        shown = token.strip().encode(errors="replace")
        valid = self._read_tokens if request.method == "GET" else self._tokens
        is_valid = any(hmac.compare_digest(shown, one) for one in valid)
        if request.path not in self._open_paths and not (is_valid and scheme.lower() == "bearer"):
            raise _refusal(web.HTTPUnauthorized, "the admin token is missing or wrong")
        response = await handler(request)
        if request.method == "POST":
            self._pipeline.notify()
        return response

    def _snapshot(self) -> dict[str, Any]:
        return status(self._coordinator, self._pipeline, self._reloader.error, self._audit)

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"alive": True})

    async def _ready(self, _: web.Request) -> web.Response:
        ready = is_ready(self._pipeline)
        return web.json_response({"ready": ready}, status=200 if ready else 503)

    async def _scrape(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(self._metrics), headers=headers)

    async def _status(self, _: web.Request) -> web.Response:
        return web.json_response(self._snapshot())

    async def _prefixes(self, _: web.Request) -> web.Response:
        return web.json_response({"prefixes": prefixes(self._coordinator)})

    async def _scale(self, request: web.Request) -> web.Response:
        scale = await _read(request, Scale)
        pool = self._pipeline.pools[scale.tier]
        if not pool.replicas:
            raise _refusal(web.HTTPConflict, "Tier 3 is off: set `detector.tier3.url` and restart")
        if not pool.is_scalable:
            raise _refusal(web.HTTPConflict, "Ray Serve scales Tier 2, up to `tier2_max_replicas`")
        pool.scale(scale.replicas)
        return web.json_response(scale.model_dump())

    async def _reload(self, _: web.Request) -> web.Response:
        try:
            changed = await self._reloader.reload(self._pipeline.switch_rules)
        except FileError as error:
            raise _refusal(web.HTTPUnprocessableEntity, str(error)) from None
        return web.json_response({"version": self._reloader.rules.version, "changed": changed})

    async def _demote(self, request: web.Request) -> web.Response:
        demote = await _read(request, Demote)
        num_blocks = self._coordinator.demote(self._targets(demote), "operator", demote.seconds)
        return web.json_response({"blocks": num_blocks})

    async def _switch(self, request: web.Request) -> web.Response:
        self._coordinator.switch_mode((await _read(request, Switch)).mode)
        return web.json_response({"mode": self._coordinator.mode})

    def _targets(self, demote: Demote) -> list[Run]:
        coordinator, tree = self._coordinator, self._coordinator.ledger.tree
        if demote.prefix is not None:
            for digest, run in tree.promoted.items():
                if coordinator.prefix_id(digest) == demote.prefix.strip().lower():
                    return [run]
            raise _refusal(web.HTTPNotFound, "no promoted prefix has this id")
        if demote.tenant is None:
            return list(tree.root.children.values())
        try:
            account = self._pseudonym_of(demote.tenant)
        except ValueError as error:
            raise _refusal(web.HTTPConflict, f"cannot look the tenant up: {error}") from None
        return [run for run in tree.promoted_runs() if run.involves(account)]


async def _read(request: web.Request, model: type[Body]) -> Body:
    try:
        return model.model_validate_json(await request.read())
    except ValidationError as error:
        fault = error.errors()[0]
        problem = fault["msg"].removeprefix("Value error, ")
        raise _refusal(web.HTTPBadRequest, ": ".join([*map(str, fault["loc"]), problem])) from None


def _refusal(kind: Callable[..., web.HTTPError], message: str) -> web.HTTPError:
    return kind(text=json.dumps({"error": message}), content_type="application/json")
