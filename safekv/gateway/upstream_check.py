"""Checks in the background that one upstream honours salts, and closes each route that does not."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Iterable
from functools import partial

import aiohttp
from aiohttp import web

from safekv.errors import UserError
from safekv.gateway.session import session_headers
from safekv.gateway.settings import Upstream
from safekv.verification.check import Outcome, check_route
from safekv.verification.deployment import Deployment
from safekv.verification.probes import PROBES
from serving_hooks.scope import checking_salt

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1.0
PATIENCE_SECONDS = 120.0
_MAX_RETRY_SECONDS = 60.0
_MAX_ERRORS = 5
_SHORT_WORDS = 160
_LONG_WORDS = 3000
"""For hybrid models, whose blocks hold up to a few thousand tokens."""


class UpstreamCheck:
    def __init__(self, upstream: Upstream, model: str, routes: Iterable[str]) -> None:
        """With an empty `model`, it takes the first that the upstream lists."""
        self._url, self._key, self.model = upstream.url, upstream.plain_key, model
        self._routes = sorted(PROBES.keys() & routes)
        self._about = {"upstream": upstream.url, "model": model}
        self.outcomes: dict[str, Outcome] = {}
        """By route. `leaks` is final: behind a balancer, a later miss would prove nothing."""

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._run())
        yield
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    async def _run(self) -> None:
        routes = self._routes
        connector = aiohttp.TCPConnector(keepalive_timeout=3)
        headers = session_headers(secrets.token_hex(), "")  # All probes must meet one replica.
        async with aiohttp.ClientSession(connector=connector, headers=headers) as http:
            deployment = Deployment(http, self._url, None)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._settle(deployment, route)) for route in routes]
                if tasks and (await asyncio.wait(tasks, timeout=PATIENCE_SECONDS))[1]:
                    logger.warning(
                        "Still trying to check that the upstream honours salts: it is slow or down,"
                        " refuses the gateway's key, or lists no model",
                        extra=self._about,
                    )
        unproven = {
            route: outcome
            for route, outcome in sorted(self.outcomes.items())
            if outcome not in ("passed", "leaks", "not served")
        }
        if unproven:
            logger.warning(
                "Serving without proof that the upstream honours salts on these routes. For counts"
                " of cached tokens, start vLLM with --enable-prompt-tokens-details or SGLang with"
                " --enable-cache-report; `safekv verify` says more",
                extra={"routes": unproven, **self._about},
            )
        if passed := [route for route in routes if self.outcomes[route] == "passed"]:
            logger.info("The upstream honours salts", extra={"routes": passed, **self._about})
        if set(self.outcomes.values()) == {"not served"}:
            logger.warning("The upstream serves no model of this name", extra=self._about)

    async def _settle(self, deployment: Deployment, route: str) -> None:
        """Waits for an engine that is still starting, however long that takes."""
        delay, num_errors = FIRST_RETRY_SECONDS, 0
        while True:
            try:
                outcome = await self._probe(deployment, route)
            except UserError:
                pass
            else:
                if outcome != "error" or (num_errors := num_errors + 1) == _MAX_ERRORS:
                    break
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RETRY_SECONDS)
        self.outcomes[route] = outcome
        if outcome == "leaks":
            logger.error(
                "The upstream served one salt's prompt from the cache under another, so this route"
                " is closed. Upgrade the engine or the router that drops `cache_salt`, and restart"
                " the gateway",
                extra={"route": route, **self._about},
            )

    async def _probe(self, deployment: Deployment, route: str) -> Outcome:
        listed = await deployment.models(self._key)  # This fails while the engine is starting.
        model = self.model or listed[0]
        first, second = (
            partial(deployment.send, self._key, model, salt=checking_salt()) for _ in range(2)
        )
        short = await check_route(PROBES[route], first, second, _SHORT_WORDS, num_rounds=1)
        if short.outcome not in ("never hits", "no counter"):
            return short.outcome
        long = await check_route(PROBES[route], first, second, _LONG_WORDS, num_rounds=1)
        # The model's context may be too short for it.
        return short.outcome if long.outcome == "error" else long.outcome
