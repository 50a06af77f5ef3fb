"""How many requests each tenant may make, and how much memory and time they may take."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from safekv.gateway.refusal import Refusal
from safekv.gateway.settings import GatewaySettings, Limits

_MINUTE = 60.0
_WAITING_REPLY_BYTES = 2**20
"""About what the buffers of its two sockets come to."""
_REPLY_HEADROOM_BYTES = 64 * 2**20
"""Past both limits, so that a burst of uploads breaks off no reply."""
_SHORT_TURN_SECONDS = 0.002


class Turn:
    """A lock for work on one tenant's bodies, which stays shut for as long again as the work took.

    All tenants share one thread, and this leaves half of its time to the others.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._began_at = 0.0

    async def __aenter__(self) -> None:
        await self._lock.acquire()
        self._began_at = time.thread_time()

    async def __aexit__(self, *_: object) -> None:
        if (seconds := time.thread_time() - self._began_at) < _SHORT_TURN_SECONDS:
            self._lock.release()
        else:
            asyncio.get_running_loop().call_later(seconds, self._lock.release)


@dataclass(slots=True)
class _Usage:
    """One tenant's."""

    limits: Limits
    used_at: float
    num_spent: float = 0.0
    """Requests that still count against the rate. They drain away over a minute."""
    num_open: int = 0
    num_bytes: int = 0
    turn: Turn = field(default_factory=Turn)


class Admission:
    """One open request, and the memory that it holds. Leaving the `with` block frees both."""

    __slots__ = ("_limiter", "_usage", "limits", "num_bytes", "turn")

    def __init__(self, limiter: "Limiter", usage: _Usage) -> None:
        self._limiter, self._usage = limiter, usage
        self.limits, self.turn = usage.limits, usage.turn
        self.num_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hold(0)
        self._usage.num_open -= 1

    def hold(self, num_bytes: int, headroom: int = 0) -> None:
        """Sets what this request holds. Raises `Refusal` if that is more than there is room for."""
        if not (more := num_bytes - self.num_bytes):
            return
        limiter, usage = self._limiter, self._usage
        others = usage.num_bytes - self.num_bytes
        # The only request that holds memory passes, or some allowed bodies could never be sent.
        if more > 0 and limiter.num_bytes > self.num_bytes:
            if others and others + num_bytes > self.limits.max_held_bytes + headroom:
                raise _too_many(f"{self.limits.max_held_bytes:,} bytes under way", 1)
            # A tenant leaves as much free as it already has, so a few cannot take it all.
            if limiter.num_bytes + more + others > limiter.max_bytes + headroom:
                raise Refusal(
                    503, "The gateway has no memory free for this request.", {"Retry-After": "1"}
                )
        self.num_bytes = num_bytes
        usage.num_bytes += more
        limiter.num_bytes += more

    def hold_reply(self) -> None:
        """For a reply that waits for its caller to read."""
        self.hold(_WAITING_REPLY_BYTES, _REPLY_HEADROOM_BYTES)


class Limiter:
    def __init__(
        self, settings: GatewaySettings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._default = settings.limits
        self._limits = {
            tenant.name: settings.limits.model_copy(
                update=tenant.limits.model_dump(exclude_unset=True)
            )
            for tenant in settings.tenants
        }
        self._clock = clock
        self._usages: dict[str, _Usage] = {}
        self._swept_at = clock()
        self.max_bytes = settings.max_total_held_bytes
        self.num_bytes = 0

    @property
    def num_open(self) -> int:
        return sum(usage.num_open for usage in self._usages.values())

    def admit(self, tenant: str) -> Admission:
        now = self._clock()
        if now - self._swept_at > _MINUTE:
            self._forget_idle(now)
        if (usage := self._usages.get(tenant)) is None:
            usage = _Usage(self._limits.get(tenant, self._default), now)
            self._usages[tenant] = usage

        if usage.num_open >= (most := usage.limits.max_open_requests):
            raise _too_many(f"{most} open requests", 1)
        if rate := usage.limits.requests_per_minute:
            drained = (now - usage.used_at) * rate / _MINUTE
            num_spent = max(usage.num_spent - drained, 0) + 1
            if num_spent > rate:
                raise _too_many(f"{rate} requests a minute", (num_spent - rate) * _MINUTE / rate)
            usage.num_spent = num_spent
        usage.used_at = now
        usage.num_open += 1
        return Admission(self, usage)

    def _forget_idle(self, now: float) -> None:
        """An identity provider can name any number of tenants."""
        self._swept_at = now
        self._usages = {
            tenant: usage
            for tenant, usage in self._usages.items()
            if usage.num_open or now - usage.used_at < _MINUTE
        }


def _too_many(limit: str, wait_seconds: float) -> Refusal:
    headers = {"Retry-After": str(math.ceil(wait_seconds))}
    return Refusal(429, f"This tenant is at its limit of {limit}.", headers)
