"""`POST /v1/explain`. It needs the admin token, as its answer shows what voters have sent."""

import asyncio
from typing import Annotated, Self

from aiohttp import web
from pydantic import Field, model_validator

from configs.section import Section
from detector.controls import Name, TokenIds, read_body, refusal, scope_of
from detector.parts import Parts
from scheduler.views.explanation import explain
from serving_hooks.blocks import pack_tokens
from serving_hooks.scope import Policy, Scope
from serving_hooks.templates import MAX_FILE_BYTES


class Question(Section):
    token_ids: TokenIds | None = None
    request: Annotated[str, Field(pattern=r"\S")] | None = None
    """The JSON body of a request, or a system prompt as plain text."""
    tenant: Name | None = None
    """Without it, a new tenant with the policy `borrows`."""
    model: str | None = None
    """Without it, each model that an engine serves."""
    adapter: str = ""

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if (self.token_ids is None) == (self.request is None):
            raise ValueError("give exactly one of `token_ids` and `request`")
        return self


async def answer(parts: Parts, request: web.Request) -> web.Response:
    question = await read_body(request.clone(client_max_size=MAX_FILE_BYTES), Question)
    name = (question.tenant or "").strip() or None
    scope = scope_of(parts, name) if name else Scope(Policy.BORROWS, "")
    answers, problems = [], []
    for model in _models(parts, question.model):
        try:
            token_ids = question.token_ids or await asyncio.to_thread(
                parts.tokenize, model, question.request or ""
            )
        except ValueError as error:
            problems.append(str(error))
            continue
        answers += explain(parts.core, model, scope, pack_tokens(token_ids), question.adapter)
    if problems and not answers:
        raise refusal(web.HTTPUnprocessableEntity, problems[0])
    return web.json_response(
        {
            "tenant": name,
            "is_listed": scope.account in parts.tenants.names(),
            "policy": scope.policy,
            "mode": parts.core.mode,
            "answers": list(map(vars, answers)),
            "errors": problems,
        }
    )


def _models(parts: Parts, wanted: str | None) -> list[str]:
    served = sorted({engine.hello.model.name for engine in parts.core.engines})
    if not served:
        raise refusal(web.HTTPConflict, "no engine is connected, so nothing promoted is lent")
    if wanted and wanted not in served:
        raise refusal(web.HTTPNotFound, f"no engine serves that model, only {', '.join(served)}")
    return [wanted] if wanted else served
