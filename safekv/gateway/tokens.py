"""Checks signed tokens (JWT) against an identity provider's published keys."""

import asyncio
import logging
import math
import time
from typing import Any

import aiohttp
import jwt
import msgspec

from safekv.gateway.names import is_name
from safekv.gateway.refusal import Refusal, unauthorized
from safekv.gateway.settings import JwtSettings, check_private_url

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 300.0
MIN_REFRESH_SECONDS = 5.0
"""A token with an unknown key causes a refresh, and anyone can make one."""
MAX_KEY_AGE_SECONDS = 3600.0
"""For this long, tokens still work while the provider is down."""
_CLOCK_SKEW_SECONDS = 5
_MAX_DOCUMENT_BYTES = 2**20

_Keys = dict[tuple[str | None, str], jwt.PyJWK]
"""By key id and algorithm."""

_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.InvalidSignatureError: "has a wrong signature",
    jwt.MissingRequiredClaimError: "lacks one of the claims exp, iss and aud",
}


class TokenVerifier:
    def __init__(self, settings: JwtSettings) -> None:
        self._settings = settings
        self._keys: _Keys = {}
        self._fetched_at = self._tried_at = -math.inf
        self._refreshing: asyncio.Task[None] | None = None

    async def verify(self, token: str) -> tuple[str, str]:
        """The tenant, and the end user or an empty string."""
        settings = self._settings
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in settings.algorithms:
                raise unauthorized("The token is not signed with an accepted algorithm.")
            claims = jwt.decode(
                token,
                await self._key(header.get("kid"), header["alg"]),
                settings.algorithms,
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "iss", "aud"]},
            )
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise unauthorized(f"The token {_CAUSES.get(type(error), 'is malformed')}.") from None
        tenant = _claim(claims, settings.tenant_claim)
        return tenant, _claim(claims, settings.user_claim) if settings.user_claim else ""

    async def keep_current(self) -> None:
        """Runs until cancelled. It is how a key that the provider withdraws stops working."""
        try:
            while True:
                await self._refresh()
                await asyncio.sleep(REFRESH_SECONDS)
        finally:
            if self._refreshing:
                self._refreshing.cancel()

    async def _key(self, key_id: str | None, algorithm: str) -> jwt.PyJWK:
        if (key_id, algorithm) not in self._keys or self._is_stale():
            await self._refresh()
        if self._is_stale():
            raise Refusal(503, "The identity provider's signing keys cannot be fetched.")
        if key := self._keys.get((key_id, algorithm)):
            return key
        raise unauthorized("The token is signed with a key that the issuer does not list.")

    def _is_stale(self) -> bool:
        return time.monotonic() - self._fetched_at > MAX_KEY_AGE_SECONDS

    async def _refresh(self) -> None:
        """All who wait share one fetch, which goes on if some of them leave."""
        if self._refreshing is None or self._refreshing.done():
            if time.monotonic() - self._tried_at < MIN_REFRESH_SECONDS:
                return
            self._tried_at = time.monotonic()
            self._refreshing = asyncio.create_task(self._fetch())
        await asyncio.shield(self._refreshing)

    async def _fetch(self) -> None:
        timeout = aiohttp.ClientTimeout(total=5)
        try:
            async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as http:
                url = self._settings.jwks_url or await self._discover(http)
                published = (await _get_json(http, url))["keys"]
            self._keys, self._fetched_at = self._usable(published), time.monotonic()
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
            logger.warning(
                "The signing keys of %s cannot be fetched: %r", self._settings.issuer, error
            )

    async def _discover(self, http: aiohttp.ClientSession) -> str:
        issuer = self._settings.issuer
        found = await _get_json(http, f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if found["issuer"] != issuer:
            raise ValueError("the provider calls itself by another name than gateway.jwt.issuer")
        return check_private_url(str(found["jwks_uri"]))

    def _usable(self, published: list[Any]) -> _Keys:
        keys: _Keys = {}
        for entry in published:
            if not isinstance(entry, dict) or entry.get("use", "sig") != "sig":
                continue
            for algorithm in self._settings.algorithms:
                try:
                    if entry.get("alg", algorithm) == algorithm:
                        keys[entry.get("kid"), algorithm] = jwt.PyJWK(entry, algorithm)
                except (jwt.PyJWTError, ValueError):
                    continue  # A key of another type than this algorithm's.
        if len(published) == 1:
            # A provider with one key need not name it in its tokens.
            keys |= {(None, algorithm): key for (_, algorithm), key in keys.items()}
        return keys


async def _get_json(http: aiohttp.ClientSession, url: str) -> Any:
    # A redirect could lead from https to http.
    async with http.get(url, allow_redirects=False) as reply:
        if reply.status != 200:
            raise ValueError(f"{url} answered with status {reply.status}")
        content = b""
        while chunk := await reply.content.readany():
            if len(content := content + chunk) > _MAX_DOCUMENT_BYTES:
                raise ValueError(f"{url} sent more than {_MAX_DOCUMENT_BYTES:,} bytes")
    try:
        return msgspec.json.decode(content)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError(f"{url} did not send JSON") from None


def _claim(claims: dict[str, Any], name: str) -> str:
    value = claims.get(name)
    text = str(value) if type(value) in (str, int) else ""
    if not is_name(text):
        raise unauthorized(f"The token's `{name}` claim must hold one name.")
    return text
