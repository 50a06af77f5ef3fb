"""Who is calling: a key's owner, a token's subject, or whom a trusted proxy names."""

import asyncio
import hmac
import logging
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web
from pydantic import SecretStr

from safekv.gateway.keys import hash_key
from safekv.gateway.names import MAX_NAME_LENGTH, is_name
from safekv.gateway.refusal import Refusal, unauthorized
from safekv.gateway.settings import GatewaySettings, ProxySettings, Tenant
from safekv.gateway.tenants import Tenants
from safekv.gateway.tokens import TokenVerifier

logger = logging.getLogger(__name__)

USER_HEADER = "X-SafeKV-User"
PROXY_SECRET_HEADER = "X-SafeKV-Proxy-Secret"
RELOAD_SECONDS = 1.0


class Identities:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._tokens = TokenVerifier(settings.jwt) if settings.jwt else None
        if settings.keys_file and not settings.keys_file.exists():
            raise ValueError(f"{settings.keys_file} does not exist: run `safekv keys add TENANT`")
        self._tenants = Tenants.load(settings)
        self.is_stale = False

    async def identify(self, request: web.Request) -> tuple[Tenant, str]:
        """The tenant, and the end user within it or an empty string."""
        user = ""
        if (proxy := self._settings.proxy) and PROXY_SECRET_HEADER in request.headers:
            tenant = self._tenant(_named_by(proxy, request))
        elif owner := self._tenants.by_key_hash.get(hash_key(credential := _credential(request))):
            tenant = owner
        elif self._tokens and credential.count(".") == 2:
            name, user = await self._tokens.verify(credential)
            tenant = self._tenant(name)
        else:
            raise unauthorized("The API key is not valid.")

        if narrower := _header(request, USER_HEADER):
            if not is_name(narrower):
                raise Refusal(400, f"{USER_HEADER} takes {MAX_NAME_LENGTH} printable characters.")
            # It adds to a token's user and never replaces it. No name holds a line break.
            user = f"{user}\n{narrower}" if user else narrower
        return tenant, user

    async def kept_current(self, _: web.Application) -> AsyncIterator[None]:
        tasks = []
        if self._settings.keys_file:
            tasks.append(asyncio.create_task(self._follow(self._settings.keys_file)))
        if self._tokens:
            tasks.append(asyncio.create_task(self._tokens.keep_current()))
        yield
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _tenant(self, name: str) -> Tenant:
        # Trimming it could give one tenant of an identity provider the cache of another.
        if name != name.strip():
            raise unauthorized("The tenant's name starts or ends with a space.")
        try:
            return self._tenants.named(name)
        except ValueError:
            raise unauthorized(
                "The tenant's name differs from a configured one only in case or spacing."
                " The operator must list this spelling too."
            ) from None

    async def _follow(self, path: Path) -> None:
        seen: object = "nothing yet"
        while True:
            await asyncio.sleep(RELOAD_SECONDS)
            if (version := await asyncio.to_thread(_version_of, path)) == seen:
                continue
            seen = version
            try:
                if version is None:
                    self._tenants = self._tenants.without_file_keys()
                else:
                    self._tenants = await asyncio.to_thread(Tenants.load, self._settings)
                self.is_stale = False
            except ValueError as error:
                self.is_stale = True
                logger.error("The keys stay as they were, because %s", error)


def shows_secret(request: web.Request, secret: SecretStr | None) -> bool:
    try:
        return secret is not None and _matches(_credential(request), secret)
    except Refusal:
        return False


def _matches(shown: str, secret: SecretStr) -> bool:
    return hmac.compare_digest(hash_key(shown), hash_key(secret.get_secret_value()))


def _version_of(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _named_by(proxy: ProxySettings, request: web.Request) -> str:
    if not _matches(_header(request, PROXY_SECRET_HEADER), proxy.secret):
        raise unauthorized("The proxy's secret is not valid.")
    name = _header(request, proxy.tenant_header)
    # A proxy that adds its value to the caller's joins them with a comma. The caller could then
    # make up any number of tenants, each with a vote.
    if not is_name(name) or "," in name:
        raise unauthorized(f"The proxy must name one tenant in {proxy.tenant_header}.")
    return name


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
