"""How many requests each tenant may make. No I/O."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from safekv.gateway.refusal import Refusal
from safekv.gateway.settings import GatewaySettings, Limits

_MINUTE = 60.0


@dataclass(slots=True)
class Allowance:
    limits: Limits
    used_at: float
    num_spent: float = 0.0
    """Requests that still count against the rate. They drain away over a minute."""
    num_open: int = 0

    def release(self) -> None:
        self.num_open -= 1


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
        self._allowances: dict[str, Allowance] = {}
        self._swept_at = clock()

    def admit(self, tenant: str) -> Allowance:
        """Call `release` on the result when the request ends."""
        now = self._clock()
        if now - self._swept_at > _MINUTE:
            self._forget_idle(now)
        if (allowance := self._allowances.get(tenant)) is None:
            allowance = Allowance(self._limits.get(tenant, self._default), now)
            self._allowances[tenant] = allowance

        if allowance.num_open >= (most := allowance.limits.max_open_requests):
            raise _too_many(f"{most} open requests", 1)
        if rate := allowance.limits.requests_per_minute:
            drained = (now - allowance.used_at) * rate / _MINUTE
            num_spent = max(allowance.num_spent - drained, 0) + 1
            if num_spent > rate:
                raise _too_many(f"{rate} requests a minute", (num_spent - rate) * _MINUTE / rate)
            allowance.num_spent = num_spent
        allowance.used_at = now
        allowance.num_open += 1
        return allowance

    def _forget_idle(self, now: float) -> None:
        """An identity provider can name any number of tenants."""
        self._swept_at = now
        self._allowances = {
            tenant: allowance
            for tenant, allowance in self._allowances.items()
            if allowance.num_open or now - allowance.used_at < _MINUTE
        }


def _too_many(limit: str, wait_seconds: float) -> Refusal:
    headers = {"Retry-After": str(math.ceil(wait_seconds))}
    return Refusal(429, f"This tenant is at its limit of {limit}.", headers)
