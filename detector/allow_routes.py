"""The admin API's routes that allow a value, list the allowed ones and take one back."""

from typing import Annotated

import msgspec
from aiohttp import web
from pydantic import StringConstraints

from configs.section import Section
from detector.allowed import MAX_VALUE_CHARS, MAX_VALUES, Allowed
from detector.controls import ById, Controls, actor, read_body, refusal
from tiers.normalise import normalise


class Allow(Section):
    value: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_VALUE_CHARS)]


class AllowRoutes(Controls):
    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/allowed", self._list),
            web.post("/v1/allow", self._allow),
            web.post("/v1/disallow", self._disallow),
        ]

    async def _list(self, _: web.Request) -> web.Response:
        allowed = self._parts.pipeline.allowed.by_id.values()
        return web.json_response({"allowed": msgspec.to_builtins(list(allowed))})

    async def _allow(self, request: web.Request) -> web.Response:
        value, allowed = (await read_body(request, Allow)).value, self._parts.pipeline.allowed
        if not normalise(value).text.strip() or "\0" in value:
            raise refusal(web.HTTPBadRequest, "`value` is blank, or is not text")
        if known := allowed.find(value):
            return await self._done(msgspec.to_builtins(known))
        if len(allowed.by_id) >= MAX_VALUES:
            problem = f"{MAX_VALUES:,} values are allowed already; a rule file takes any number"
            raise refusal(web.HTTPConflict, problem)
        return await self._put_in_force("allow", allowed.add(value, actor.get()))

    async def _disallow(self, request: web.Request) -> web.Response:
        allowed_id, allowed = (await read_body(request, ById)).id, self._parts.pipeline.allowed
        if allowed_id not in allowed.by_id:
            raise refusal(web.HTTPNotFound, "no allowed value has this id")
        return await self._put_in_force("disallow", allowed.remove(allowed_id))

    async def _put_in_force(self, kind: str, one: Allowed) -> web.Response:
        pipeline = self._parts.pipeline
        self._parts.audit.append(kind, value=one.id, by=actor.get())
        pipeline.apply_rules(actor.get())
        await pipeline.load_rules(pipeline.rules)
        return await self._done(msgspec.to_builtins(one))
