"""`POST /v1/explain` and `/v1/findings`: what one prompt would borrow, and what is flagged in it.

They need the admin token, as an explanation shows what voters have sent.
"""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Self

from aiohttp import web
from pydantic import Field, model_validator

from configs.section import Section
from detector.controls import Name, TokenIds, read_body, refusal, scope_of
from detector.parts import Parts
from detector.workers import WorkerError
from scheduler.views.explanation import explain
from serving_hooks.blocks import Model, pack_tokens
from serving_hooks.scope import Policy, Scope
from serving_hooks.templates import MAX_FILE_BYTES
from serving_hooks.vocabulary import Vocabulary
from tiers.findings import MAX_FINDINGS

MAX_READ_CHARS = 200_000
"""Of a pasted request. A Tier 2 replica takes no other work while it reads one."""

RequestText = Annotated[str, Field(pattern=r"\S")]
"""The JSON body of a request, or a system prompt as plain text."""


class Pasted(Section):
    request: RequestText


class Question(Section):
    token_ids: TokenIds | None = None
    request: RequestText | None = None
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


async def findings(parts: Parts, request: web.Request) -> web.Response:
    """One answer for each prompt that the models make of a request, or else for its own text."""
    pasted = (await read_body(request.clone(client_max_size=MAX_FILE_BYTES), Pasted)).request
    engines, models_of = parts.core.engines, dict[str, list[str]]()
    for model in {engine.model.name: engine.model for engine in engines}.values():
        if vocabulary := engines.vocabularies.get(model.vocabulary):
            with suppress(ValueError):
                text = await asyncio.to_thread(_prompt_text, parts, model, vocabulary, pasted)
                models_of.setdefault(text, []).append(model.name)
    rules, prompts = parts.pipeline.rules.version, []
    for text, models in (models_of or {pasted: []}).items():
        try:
            found = await parts.pipeline.find_all(read := text[:MAX_READ_CHARS])
        except WorkerError as error:
            raise refusal(web.HTTPServiceUnavailable, f"it was not read: {error}") from None
        is_whole = read == text and len(found) < MAX_FINDINGS
        flagged = [asdict(one) | {"value": text[one.start : one.end]} for one in found]
        prompts.append({"models": models, "text": read, "findings": flagged, "is_whole": is_whole})
    return web.json_response({"rules": rules, "prompts": prompts})


def _prompt_text(parts: Parts, model: Model, vocabulary: Vocabulary, request: str) -> str:
    """As the tiers would get it from an engine."""
    return vocabulary.decode(parts.tokenize(model.name, request), model.block_size, 0).text


def _models(parts: Parts, wanted: str | None) -> list[str]:
    served = sorted({engine.hello.model.name for engine in parts.core.engines})
    if not served:
        raise refusal(web.HTTPConflict, "no engine is connected, so nothing promoted is lent")
    if wanted and wanted not in served:
        raise refusal(web.HTTPNotFound, f"no engine serves that model, only {', '.join(served)}")
    return [wanted] if wanted else served
