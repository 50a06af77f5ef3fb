"""The engine's HTTP routes. They check no key, so only the gateway should reach them."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from safekv.embedded.engine import Engine, Job, Output
from safekv.embedded.protocol import ApiError, ChatRequest, Request, TextRequest
from safekv.embedded.replies import ChatReply, Reply, TextReply
from safekv.embedded.settings import EmbeddedSettings
from serving_hooks.settings import HookSettings

ENGINE = web.AppKey("engine", Engine)
MAX_BODY_BYTES = 8 * 2**20
_STARTED_AT = web.AppKey("started_at", int)


def create_app(settings: EmbeddedSettings, hook_settings: HookSettings) -> web.Application:
    """Blocks while the model loads. Raises ValueError if it cannot be served."""
    app = web.Application(middlewares=[_report_errors], client_max_size=MAX_BODY_BYTES)
    app[ENGINE] = Engine(settings, hook_settings)
    app[_STARTED_AT] = int(time.time())
    app.router.add_get("/health", _health)
    app.router.add_get("/v1/models", _models)
    app.router.add_post("/v1/chat/completions", _chat)
    app.router.add_post("/v1/completions", _complete)
    # Before aiohttp waits for the handlers, which would otherwise generate to their end.
    app.on_shutdown.append(_close)
    return app


async def _close(app: web.Application) -> None:
    await asyncio.to_thread(app[ENGINE].close)


@web.middleware
async def _report_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        refusal = error
    except web.HTTPRequestEntityTooLarge:
        refusal = ApiError(f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.", status=413)
    except web.HTTPClientError as error:
        refusal = ApiError(f"{error.reason}.", status=error.status)
    headers = {"Retry-After": "1"} if refusal.status == 503 else None
    return web.json_response(refusal.body, status=refusal.status, headers=headers)


async def _health(http: web.Request) -> web.Response:
    if not http.app[ENGINE].is_running:
        raise ApiError("The engine has stopped.", status=503)
    return web.json_response({"status": "ok"})


async def _models(http: web.Request) -> web.Response:
    model = http.app[ENGINE].model
    entry = {
        "id": model.name,
        "object": "model",
        "created": http.app[_STARTED_AT],
        "owned_by": "safekv",
        "max_model_len": model.max_context_tokens,
    }
    return web.json_response({"object": "list", "data": [entry]})


async def _chat(http: web.Request) -> web.StreamResponse:
    request = ChatRequest.parse(await http.read())
    token_ids = await asyncio.to_thread(http.app[ENGINE].codec.encode_chat, request.messages)
    return await _answer(http, request, token_ids, ChatReply)


async def _complete(http: web.Request) -> web.StreamResponse:
    request = TextRequest.parse(await http.read())
    prompt = request.prompt
    if isinstance(prompt, str):
        prompt = await asyncio.to_thread(http.app[ENGINE].codec.encode, prompt)
    return await _answer(http, request, prompt, TextReply)


async def _answer(
    http: web.Request,
    request: Request,
    token_ids: list[int],
    make_reply: Callable[[Engine, Job], Reply],
) -> web.StreamResponse:
    engine, loop, transport = http.app[ENGINE], asyncio.get_running_loop(), http.transport
    if request.model not in (None, engine.model.name):
        message = f"This engine serves only {engine.model.name}."
        raise ApiError(message, status=404, param="model", code="model_not_found")
    queue: asyncio.Queue[Output | ApiError] = asyncio.Queue()
    is_answering = True

    def send(output: Output | ApiError) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(queue.put_nowait, output)

    def is_wanted() -> bool:
        return is_answering and transport is not None and not transport.is_closing()

    job = Job(request, token_ids, send, is_wanted)
    engine.submit(job)
    reply, outputs = make_reply(engine, job), _outputs(queue)
    try:
        if request.stream:
            return await _stream(http, request, reply, outputs)
        return web.json_response(reply.whole([output async for output in outputs]))
    finally:
        is_answering = False


async def _outputs(queue: asyncio.Queue[Output | ApiError]) -> AsyncIterator[Output]:
    while True:
        output = await queue.get()
        if isinstance(output, ApiError):
            raise output
        yield output
        if output.finish_reason:
            return


async def _stream(
    http: web.Request, request: Request, reply: Reply, outputs: AsyncIterator[Output]
) -> web.StreamResponse:
    # Nothing is sent before the first token, so an early error still gets its own status.
    first = await anext(outputs)
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
    response = web.StreamResponse(headers=headers)

    async def write(event: dict[str, Any]) -> None:
        await response.write(f"data: {json.dumps(event)}\n\n".encode())

    with suppress(ConnectionError):
        await response.prepare(http)
        await write(reply.chunk(first))
        try:
            async for output in outputs:
                await write(reply.chunk(output))
            if request.stream_options.include_usage:
                await write(reply.usage_chunk())
        except ApiError as error:
            await write(error.body)
        await response.write_eof(b"data: [DONE]\n\n")
    return response
