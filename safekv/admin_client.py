"""Calls a running detector's admin API."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from safekv.errors import UserError

_TIMEOUT = aiohttp.ClientTimeout(total=120, connect=10)


class NoDetectorError(UserError):
    """No detector could be found, or none answered."""


def has_pinned(status: Any) -> bool:
    """Whether every connected engine has pinned all the shared prefixes that it has room for."""
    connected = (engine for engine in status["engines"] if engine["connected"])
    return all(one["has_declared"] and not one["seeding_tokens"] for one in connected)


def has_settled(status: Any) -> bool:
    """Whether the tiers have judged every prompt, and the engines have pinned what is shared."""
    return has_pinned(status) and not (status["outcomes"]["waiting"] or status["open_inquiries"])


@dataclass(frozen=True)
class AdminClient:
    url: str
    token: str = field(repr=False)

    async def get(self, route: str) -> Any:
        return await self._call("GET", route, None)

    async def post(self, route: str, **body: object) -> Any:
        return await self._call("POST", route, body)

    async def until(self, holds: Callable[[Any], object], seconds: float) -> Any:
        """The first status of which `holds` is true. Raises `TimeoutError`."""
        async with asyncio.timeout(seconds):
            while not holds(status := await self.get("status")):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        return status

    async def _call(self, method: str, route: str, body: object) -> Any:
        url, headers = (
            f"{self.url.rstrip('/')}/v1/{route}",
            {"Authorization": f"Bearer {self.token}"},
        )
        try:
            async with aiohttp.request(
                method, url, json=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as reply:
                answer = await reply.json()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = type(error).__name__
            raise NoDetectorError(f"no detector answers at {self.url}: {cause}") from None
        if reply.status != 200:
            raise UserError(answer.get("error", f"status {reply.status}"))
        return answer
