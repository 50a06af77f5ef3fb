"""Runs a program as two users, and records the request that each run sends."""

import asyncio
import json
import time
from typing import Any

from aiohttp import web

from safekv.capture.client import Program
from safekv.capture.sandbox import Installed, Run, User, started
from safekv.errors import UserError

Json = dict[str, Any]

# The zones are 25 hours apart, so that the date differs too.
USERS = (
    User("alice", 1001, "shop", "Pacific/Kiritimati", "What is two and two?"),
    User("bruno", 1002, "work/notes", "Pacific/Pago_Pago", "Name one large river."),
)
RUN_SECONDS = 120
_MAX_BODY_BYTES = 8 * 2**20
_ROUTES = ("/completions", "/responses", "/messages")


def capture(
    name: str, program: Program, model: str, installed: Installed | None, **options: bool
) -> list[Json]:
    """The rows of a request log, one for each run. `options` are those of `started`."""
    rows = []
    for user in USERS:
        with started(program, user, model, installed, **options) as run:
            request = asyncio.run(_record(run, model, user.question))
        labels = {"name": name, "tenant": "operator", "timestamp": round(time.time(), 3)}
        rows.append(labels | {key: request[key] for key in request if key not in labels})
    return rows


async def _record(run: Run, model: str, question: str) -> Json:
    """The first request with the question and with tools, or else the longest of the run.

    A client may also ask for a title, or test its key. Once refused, it may try again in an older
    form, which it would not send to a working engine.
    """
    chosen: Json = {}
    is_done = False

    async def answer(request: web.Request) -> web.Response:
        nonlocal chosen, is_done
        if request.method == "GET" and request.path.endswith("/models"):
            return web.json_response({"object": "list", "data": [{"id": model, "object": "model"}]})
        if request.method != "POST" or not request.path.endswith(_ROUTES):
            raise web.HTTPNotFound
        try:
            body = await request.json()
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest from None
        if isinstance(body, dict) and not is_done:
            text = json.dumps(body)
            # Codex may put its tools in a message.
            is_done = question in text and '"tools": [{' in text
            if is_done or len(text) > len(json.dumps(chosen)):
                chosen = body
        error = {"type": "invalid_request_error", "message": "SafeKV has recorded this request."}
        return web.json_response({"type": "error", "error": error}, status=400)

    app = web.Application(client_max_size=_MAX_BODY_BYTES)
    app.router.add_route("*", "/{path:.*}", answer)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, run.listener).start()
        deadline = time.monotonic() + RUN_SECONDS
        while run.process.poll() is None and time.monotonic() < deadline:
            if is_done:
                break
            await asyncio.sleep(0.05)
    finally:
        await runner.cleanup()
    if chosen:
        return chosen
    status = run.process.poll()
    ending = f"ran for {RUN_SECONDS} seconds" if status is None else f"ended with status {status}"
    raise UserError(
        f"the program {ending}, and sent no request in JSON of up to {_MAX_BODY_BYTES:,} bytes."
        f" Its last output:\n{run.last_output() or '(none)'}"
    )
