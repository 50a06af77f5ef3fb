"""Tells the detector what the gateway's settings and keys file say of tenants."""

from contextlib import suppress

from safekv.gateway.settings import GatewaySettings
from safekv.gateway.tenants import Tenants, too_few_voters
from serving_hooks.scope import Scope


class GatewayTenants:
    """The keys file is read on each call, since `safekv keys` changes it while the service runs."""

    def __init__(self, gateway: GatewaySettings, min_tenants: int) -> None:
        self._gateway = gateway
        self._min_tenants = min_tenants

    def scope_of(self, name: str) -> Scope:
        return Scope.from_salt(self._gateway.salt_of(Tenants.load(self._gateway).named(name)))

    def names(self) -> dict[str, str]:
        with suppress(ValueError):
            return Tenants.load(self._gateway).names_by_pseudonym()
        return {}

    def advice(self, num_seen_voters: int | None) -> str | None:
        """A detector whose settings name no tenants goes by the voters that it has seen."""
        num_voters = num_seen_voters
        if self._gateway.has_identity and (num_seen_voters or 0) < self._min_tenants:
            with suppress(ValueError):
                num_voters = Tenants.load(self._gateway).count_voters()
        return too_few_voters(num_voters, self._min_tenants)
