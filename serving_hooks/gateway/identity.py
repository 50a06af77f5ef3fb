"""Who is calling."""

from dataclasses import dataclass

from aiohttp import web

from serving_hooks.gateway.keys import hash_key
from serving_hooks.gateway.refusal import Refusal, unauthorized
from serving_hooks.gateway.settings import GatewaySettings, Tenant


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: Tenant
    user: str = ""


class Identities:
    def __init__(self, settings: GatewaySettings) -> None:
        self._owners = {key: tenant for tenant in settings.tenants for key in tenant.key_hashes}

    async def identify(self, request: web.Request) -> Caller:
        if tenant := self._owners.get(hash_key(_credential(request))):
            return Caller(tenant)
        raise unauthorized("The API key is not valid.")


def _credential(request: web.Request) -> str:
    scheme, _, token = _header(request, "Authorization").partition(" ")
    if scheme.lower() == "bearer" and token:
        return token.strip()
    if key := _header(request, "X-Api-Key"):
        return key
    raise unauthorized("Send an API key, as `Authorization: Bearer KEY` or `X-Api-Key: KEY`.")


def _header(request: web.Request, name: str) -> str:
    values = request.headers.getall(name, ("",))
    if len(values) > 1:
        # Proxies differ on which one counts.
        raise Refusal(400, f"The {name} header is repeated.")
    return values[0].strip()
