"""The admin API's routes that declare a prefix, and take one back."""

import asyncio
from typing import Annotated, Any

import msgspec
from aiohttp import web

from configs.section import Section
from detector.controls import Controls, Name, read_body, refusal
from scheduler.declarations import Requests
from serving_hooks.templates import MAX_FILE_BYTES, Template

MAX_REQUESTS_BYTES = 64 * 2**20
"""For all declared requests together. Templates go to an engine in one frame, so they have less."""


class DeclareRequests(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
    requests: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]


class Undeclare(Section):
    name: Name


class DeclareRoutes(Controls):
    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/declare", self._declare), web.post("/v1/undeclare", self._undeclare)]

    async def _declare(self, request: web.Request) -> web.Response:
        try:
            body = await request.clone(client_max_size=MAX_FILE_BYTES).read()
            new = await asyncio.to_thread(self._parse, body)
        except web.HTTPRequestEntityTooLarge:
            problem = f"a declaration may have {MAX_FILE_BYTES:,} bytes"
            raise refusal(web.HTTPBadRequest, problem) from None
        except (msgspec.DecodeError, RecursionError, ValueError) as error:
            raise refusal(web.HTTPBadRequest, f"not a declared prefix: {error}") from None
        added = self._core.declarations.added
        limit = MAX_REQUESTS_BYTES if isinstance(new, Requests) else MAX_FILE_BYTES
        alike = [one for one in (added | {new.name: new}).values() if type(one) is type(new)]
        if len(msgspec.json.encode(alike)) > limit:
            raise refusal(web.HTTPConflict, f"all declared may have {limit:,} bytes")
        self._core.declare(new)
        return await self._done({"name": new.name})

    async def _undeclare(self, request: web.Request) -> web.Response:
        name = (await read_body(request, Undeclare)).name
        if name not in self._core.declarations.added:
            problem = (
                "`safekv declare` added no prefix of this name. One in a file is removed there"
            )
            raise refusal(web.HTTPNotFound, problem)
        self._core.undeclare(name)
        return await self._done({"name": name})

    def _parse(self, body: bytes) -> Template | Requests:
        fields = msgspec.json.decode(body, type=dict[str, Any])
        if "requests" not in fields:
            return msgspec.convert(fields, Template)
        given = msgspec.convert(fields, DeclareRequests)
        return Requests(given.name, self._parts.requests.heads(given.requests))
