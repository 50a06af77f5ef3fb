"""The admin API's routes that change something. Each answers once the change is on disk."""

import json
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, Self, TypeVar

import msgspec
from aiohttp import web
from pydantic import Field, ValidationError, model_validator

from configs.section import Section
from configs.yaml_file import FileError
from detector.parts import Parts
from detector.settings import ReplicaCount
from detector.status import describe_demotion
from scheduler.demotions import Kind, Target
from scheduler.settings import ModeName
from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import Scope
from serving_hooks.templates import MAX_FILE_BYTES, Template

Body = TypeVar("Body", bound=Section)
Name = Annotated[str, Field(min_length=1, max_length=256)]
TokenIds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]


class Scale(Section):
    tier: Literal[1, 2, 3]
    replicas: ReplicaCount


class Switch(Section):
    mode: ModeName


class Opening(Section):
    """Any prompt that has `token_ids` from its token number `start` on is demoted from there."""

    token_ids: TokenIds
    start: Annotated[int, Field(ge=0)] = 0


class Demote(Section):
    prefix: Name | None = None
    tenant: Name | None = None
    all: bool = False
    openings: Annotated[list[Opening], Field(min_length=1)] | None = None
    seconds: Annotated[float, Field(ge=0, le=1e9)] | None = None

    @model_validator(mode="after")
    def _names_one_target(self) -> Self:
        if sum(map(bool, (self.prefix, self.tenant, self.all, self.openings))) != 1:
            raise ValueError("give exactly one of `prefix`, `tenant`, `all` and `openings`")
        return self


class Lift(Section):
    id: Name


class Rename(Section):
    prefix: Name
    name: Annotated[str, Field(max_length=80)]
    """Empty, to take the name away."""


class Undeclare(Section):
    name: Name


class Controls:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._scheduler = parts.scheduler

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/scale", self._scale),
            web.post("/v1/rules/reload", self._reload),
            web.post("/v1/mode", self._switch),
            web.post("/v1/demote", self._demote),
            web.post("/v1/lift", self._lift),
            web.post("/v1/name", self._rename),
            web.post("/v1/declare", self._declare),
            web.post("/v1/undeclare", self._undeclare),
        ]

    async def _scale(self, request: web.Request) -> web.Response:
        scale = await read_body(request, Scale)
        pool = self._parts.pipeline.pools[scale.tier]
        if not pool.replicas:
            raise refusal(web.HTTPConflict, "Tier 3 is off: set `detector.tier3.url` and restart")
        if not pool.is_scalable:
            raise refusal(web.HTTPConflict, "Ray Serve scales Tier 2, up to `tier2_max_replicas`")
        self._parts.pipeline.scale(scale.tier, scale.replicas)
        return self._done(scale.model_dump())

    async def _reload(self, _: web.Request) -> web.Response:
        rules = self._parts.rules
        try:
            changed = await rules.reload(self._parts.pipeline.switch_rules)
        except FileError as error:
            raise refusal(web.HTTPUnprocessableEntity, str(error)) from None
        return web.json_response({"version": rules.content.version, "changed": changed})

    async def _switch(self, request: web.Request) -> web.Response:
        self._scheduler.switch_mode((await read_body(request, Switch)).mode)
        return self._done({"mode": self._scheduler.mode})

    async def _demote(self, request: web.Request) -> web.Response:
        demote = await read_body(request.clone(client_max_size=MAX_FILE_BYTES), Demote)
        kind, subject, targets = self._targets(demote)
        before = self._scheduler.num_shared_blocks()
        demotion = self._scheduler.demote(kind, targets, demote.seconds, subject)
        num_blocks = before - self._scheduler.num_shared_blocks()
        return self._done({"blocks": num_blocks, **describe_demotion(self._parts, demotion)})

    async def _lift(self, request: web.Request) -> web.Response:
        demotion_id = (await read_body(request, Lift)).id.strip().lower()
        if (demotion := self._scheduler.demotions.by_id.get(demotion_id)) is None:
            raise refusal(web.HTTPNotFound, "no demotion has this id: see `safekv demote --list`")
        self._scheduler.lift([demotion_id])
        return self._done(describe_demotion(self._parts, demotion))

    async def _rename(self, request: web.Request) -> web.Response:
        rename = await read_body(request, Rename)
        prefix_id, name = rename.prefix.strip().lower(), " ".join(rename.name.split())
        if not self._scheduler.prefixes.rename(prefix_id, name):
            raise refusal(web.HTTPNotFound, "no row of `safekv status --prefixes` has this id")
        return self._done({"prefix": prefix_id, "name": name or None})

    async def _declare(self, request: web.Request) -> web.Response:
        body = await request.clone(client_max_size=MAX_FILE_BYTES).read()
        try:
            template = msgspec.json.decode(body, type=Template)
        except (msgspec.DecodeError, RecursionError) as error:
            raise refusal(web.HTTPBadRequest, f"not a declared prefix: {error}") from None
        declarations = self._scheduler.declarations
        if declarations.added.get(template.name, template) != template:
            raise refusal(web.HTTPConflict, "another prefix has this name: remove it, or rename")
        if len(msgspec.json.encode([template, *declarations.added.values()])) > MAX_FILE_BYTES:
            raise refusal(web.HTTPConflict, f"all declared may have {MAX_FILE_BYTES:,} bytes")
        declarations.add(template)
        return self._done({"name": template.name})

    async def _undeclare(self, request: web.Request) -> web.Response:
        name = (await read_body(request, Undeclare)).name
        if name not in self._scheduler.declarations.added:
            problem = (
                "`safekv declare` added no prefix of this name. One in a file is removed there"
            )
            raise refusal(web.HTTPNotFound, problem)
        self._scheduler.declarations.remove(name)
        return self._done({"name": name})

    def _targets(self, demote: Demote) -> tuple[Kind, str, set[Target]]:
        prefixes = self._scheduler.prefixes
        if demote.openings:
            return (
                "content",
                "",
                {Target(pack_tokens(o.token_ids), o.start) for o in demote.openings},
            )
        if demote.prefix:
            if (target := prefixes.target(prefix_id := demote.prefix.strip().lower())) is None:
                raise refusal(web.HTTPNotFound, "no promoted prefix, nor any listed, has this id")
            return "prefix", prefix_id, {target}
        if demote.tenant is None:
            return "all", "", prefixes.first_blocks()
        account = scope_of(self._parts, demote.tenant).account
        targets = prefixes.first_blocks(account)
        is_known = targets or account in self._parts.tenants.names()
        if not (is_known or any(row["account"] == account for row in self._parts.store.usage())):
            raise refusal(
                web.HTTPNotFound, "unknown tenant: it is not listed, and has sent nothing"
            )
        return "tenant", account, targets

    def _done(self, answer: dict[str, Any]) -> web.Response:
        self._scheduler.save()
        self._parts.pipeline.notify()
        if error := self._parts.store.error:
            problem = f"the change is not saved, and nothing is lent until it is: {error}"
            raise refusal(web.HTTPServiceUnavailable, problem)
        return web.json_response(answer)


def scope_of(parts: Parts, tenant: str) -> Scope:
    try:
        return parts.tenants.scope_of(tenant)
    except ValueError as error:
        raise refusal(web.HTTPConflict, f"cannot look the tenant up: {error}") from None


async def read_body(request: web.Request, model: type[Body]) -> Body:
    try:
        return model.model_validate_json(await request.read())
    except web.HTTPRequestEntityTooLarge:
        limit = request.client_max_size
        too_large = partial(web.HTTPRequestEntityTooLarge, limit, limit + 1)
        raise refusal(too_large, f"the body may have {limit:,} bytes") from None
    except ValidationError as error:
        raise bad_request(error) from None


def bad_request(error: ValidationError) -> web.HTTPError:
    fault = error.errors()[0]
    problem = fault["msg"].removeprefix("Value error, ")
    return refusal(web.HTTPBadRequest, ": ".join([*map(str, fault["loc"]), problem]))


def refusal(kind: Callable[..., web.HTTPError], message: str) -> web.HTTPError:
    return kind(text=json.dumps({"error": message}), content_type="application/json")
