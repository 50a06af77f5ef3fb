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
    name: str, program: Program, model: str, installed: Installed | None, *, sandbox: bool
) -> list[Json]:
    """The rows of a request log, one for each run."""
    rows = []
    for user in USERS:
        with started(program, user, model, installed, sandbox=sandbox) as run:
            request = asyncio.run(_record(run, model))
        labels = {"name": name, "tenant": "operator", "timestamp": round(time.time(), 3)}
        rows.append(labels | {key: request[key] for key in request if key not in labels})
    return rows


async def _record(run: Run, model: str) -> Json:
    """The longest request of the run: a client may also ask for a title, or test its key."""
    longest: Json = {}

    async def answer(request: web.Request) -> web.Response:
        nonlocal longest
        if request.method == "GET" and request.path.endswith("/models"):
            return web.json_response({"object": "list", "data": [{"id": model, "object": "model"}]})
        if request.method != "POST" or not request.path.endswith(_ROUTES):
            raise web.HTTPNotFound
        try:
            body = await request.json()
        except (ValueError, RecursionError):
            raise web.HTTPBadRequest from None
        if isinstance(body, dict):
            longest = max(longest, body, key=lambda one: len(json.dumps(one)))
        # Clients do not retry this status.
        error = {"type": "invalid_request_error", "message": "SafeKV has recorded this request."}
        return web.json_response({"type": "error", "error": error}, status=400)

    app = web.Application(client_max_size=_MAX_BODY_BYTES)
    app.router.add_route("*", "/{path:.*}", answer)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, run.listener).start()
        deadline = time.monotonic() + RUN_SECONDS
        while run.process.poll() is None and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    finally:
        await runner.cleanup()
    if longest:
        return longest
    status = run.process.poll()
    ending = f"ran for {RUN_SECONDS} seconds" if status is None else f"ended with status {status}"
    raise UserError(
        f"the program {ending}, and sent no request in JSON of up to {_MAX_BODY_BYTES:,} bytes."
        f" Its last output:\n{run.last_output() or '(none)'}"
    )
