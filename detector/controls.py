"""The admin API's routes that change something. Each answers once the change is on disk."""

import asyncio
import json
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Annotated, Any, Literal, Self, TypeVar

from aiohttp import web
from pydantic import AfterValidator, Field, ValidationError, model_validator

from configs.section import Section
from configs.yaml_file import FileError
from detector.parts import Parts
from detector.settings import ReplicaCount
from detector.status import describe_demotion
from scheduler.demotions import Demotion, Target
from scheduler.prompt_text import without_dates
from scheduler.settings import ModeName
from scheduler.views.effect import effect_on
from scheduler.views.prefixes import Place
from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import Scope
from serving_hooks.templates import MAX_FILE_BYTES
from serving_hooks.wire import Mode

Body = TypeVar("Body", bound=Section)
Name = Annotated[str, Field(min_length=1, max_length=256)]
TokenIds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]

actor = ContextVar[str]("actor", default="")
"""The name of the admin token that this request showed. Empty for the read token."""

_FAULTS = {
    "json_invalid": "is not valid JSON",
    "model_type": "should be a JSON object",
    "missing": "is required",
    "extra_forbidden": "is not a known key",
    "string_pattern_mismatch": "is blank",
    "string_too_short": "is empty",
    "too_short": "is empty",
    "string_too_long": "may have {max_length:,} characters",
    "int_parsing": "should be a whole number",
    "float_parsing": "should be a number",
    "bool_parsing": "should be true or false",
}
"""In place of Pydantic's words, by its type of error."""


class Scale(Section):
    tier: Literal[1, 2, 3]
    replicas: ReplicaCount


class Switch(Section):
    mode: ModeName
    adopt: bool = False
    """Whether engines that have obeyed another state folder are to obey this one."""


class Opening(Section):
    """Any prompt that has `token_ids` from its token number `start` on is demoted from there."""

    token_ids: TokenIds
    start: Annotated[int, Field(ge=0)] = 0
    text: str = ""
    """The same as the model sees it. It covers prompts that begin so, whatever dates they print."""

    def as_target(self) -> Target:
        text = without_dates(self.text.encode())
        return Target(pack_tokens(self.token_ids), text, offset=self.start)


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


class ById(Section):
    id: Annotated[Name, AfterValidator(lambda text: text.strip().lower())]


class Rename(Section):
    prefix: Name
    name: Annotated[str, Field(max_length=80)]
    """Empty, to take the name away."""


class Controls:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._core = parts.core
        self._prefixes = parts.scheduler.prefixes

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/scale", self._scale),
            web.post("/v1/rules/reload", self._reload),
            web.post("/v1/mode", self._switch),
            web.post("/v1/demote", self._demote),
            web.post("/v1/lift", self._lift),
            web.post("/v1/name", self._rename),
        ]

    async def _scale(self, request: web.Request) -> web.Response:
        scale = await read_body(request, Scale)
        pool = self._parts.pipeline.pools[scale.tier]
        if not pool.replicas:
            raise refusal(web.HTTPConflict, "Tier 3 is off: set `detector.tier3.url` and restart")
        if not pool.is_scalable:
            raise refusal(web.HTTPConflict, "Ray Serve scales Tier 2, up to `tier2_max_replicas`")
        self._parts.pipeline.scale(scale.tier, scale.replicas)
        return await self._done(scale.model_dump())

    async def _reload(self, _: web.Request) -> web.Response:
        rules, pipeline = self._parts.rules, self._parts.pipeline
        try:
            changed = await rules.reload(partial(pipeline.switch_rules, actor=actor.get()))
        except FileError as error:
            raise refusal(web.HTTPUnprocessableEntity, str(error)) from None
        return web.json_response({"version": pipeline.rules.version, "changed": changed})

    async def _switch(self, request: web.Request) -> web.Response:
        switch = await read_body(request, Switch)
        self._core.switch_mode(switch.mode)
        if switch.adopt:
            self._core.adopt_engines()
        error = await self._apply()
        # The kill switch has done its work even if it cannot be saved yet.
        if error and switch.mode is not Mode.OFF:
            raise _not_saved(error)
        return web.json_response({"mode": self._core.mode, "state_error": error})

    async def _demote(self, request: web.Request) -> web.Response:
        demote = await read_body(request.clone(client_max_size=MAX_FILE_BYTES), Demote)
        account = await self._known_account(demote.tenant) if demote.tenant else None
        before = self._prefixes.places()
        demotion = self._add_demotion(demote, account)
        self._parts.pipeline.notify(actor.get())  # It also brings the declared rows up to date.
        blocks, ended = effect_on(self._core, before)
        described = describe_demotion(self._parts, demotion)
        return await self._done({"blocks": blocks, "ended": ended, **described})

    async def _lift(self, request: web.Request) -> web.Response:
        demotion_id = (await read_body(request, ById)).id
        if (demotion := self._core.demotions.by_id.get(demotion_id)) is None:
            raise refusal(web.HTTPNotFound, "no demotion has this id: see `safekv demote --list`")
        self._core.lift(demotion_id)
        return await self._done(describe_demotion(self._parts, demotion))

    async def _rename(self, request: web.Request) -> web.Response:
        rename = await read_body(request, Rename)
        place, name = self._place(rename.prefix), " ".join(rename.name.split())
        self._prefixes.rename(place, name)
        return await self._done({"prefix": place.row.prefix, "name": name or None})

    def _add_demotion(self, demote: Demote, account: str | None) -> Demotion:
        core, seconds = self._core, demote.seconds
        if demote.openings:
            return core.demote_texts(map(Opening.as_target, demote.openings), seconds)
        if demote.prefix:
            place = self._place(demote.prefix)
            return core.demote_prefix(
                place.model, place.named_ids, place.start, place.row.prefix, seconds
            )
        return core.demote_account(account, seconds) if account else core.demote_all(seconds)

    def _place(self, prefix_id: str) -> Place:
        if (place := self._prefixes.find(prefix_id := prefix_id.strip().lower())) is None:
            if any(row.prefix == prefix_id for row in self._parts.scheduler.missed.rows()):
                problem = "this opening is missed: it is not shared, and its text is not known"
                raise refusal(web.HTTPConflict, problem)
            raise refusal(web.HTTPNotFound, "no row of `safekv status --prefixes` has this id")
        return place

    async def _known_account(self, tenant: str) -> str:
        account, prompts = scope_of(self._parts, tenant).account, self._core.prompts
        if account not in (*self._parts.tenants.names(), *prompts.held.accounts):
            usage = await asyncio.to_thread(self._parts.store.usage)
            if not any(row["account"] == account for row in usage):
                problem = "unknown tenant: it is not listed, and has sent nothing"
                raise refusal(web.HTTPNotFound, problem)
        return account

    async def _apply(self) -> str | None:
        """Tell the engines of a change, and save it. Returns why it could not be saved."""
        self._parts.pipeline.notify(actor.get())
        await asyncio.to_thread(self._parts.store.flush)
        self._parts.pipeline.notify()
        return self._parts.store.error

    async def _done(self, answer: dict[str, Any]) -> web.Response:
        if error := await self._apply():
            raise _not_saved(error)
        return web.json_response(answer)


def _not_saved(error: str) -> web.HTTPError:
    problem = f"the change is not saved, and nothing is lent until it is: {error}"
    return refusal(web.HTTPServiceUnavailable, problem)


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
        raise _bad_request(error) from None


def read_query(request: web.Request, model: type[Body]) -> Body:
    try:
        return model.model_validate(dict(request.query))
    except ValidationError as error:
        raise _bad_request(error) from None


def _bad_request(error: ValidationError) -> web.HTTPError:
    fault = error.errors()[0]
    if fault["type"] == "value_error":
        return refusal(web.HTTPBadRequest, str(fault["ctx"]["error"]))
    subject = f"`{'.'.join(map(str, fault['loc']))}`" if fault["loc"] else "the body"
    problem = _FAULTS.get(fault["type"], "").format_map(fault.get("ctx", {}))
    return refusal(
        web.HTTPBadRequest, f"{subject} {problem or fault['msg'].removeprefix('Input ')}"
    )


def refusal(kind: Callable[..., web.HTTPError], message: str) -> web.HTTPError:
    return kind(text=json.dumps({"error": message}), content_type="application/json")
