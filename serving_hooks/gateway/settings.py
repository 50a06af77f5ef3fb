"""The `gateway` section of the settings file."""

import re
from functools import partial
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from serving_hooks.gateway.keys import HASH_PATTERN
from serving_hooks.scope import MIN_SECRET_BYTES, Policy, pseudonym
from serving_hooks.section import Section

MAX_NAME_LENGTH = 256


def is_name(name: object) -> bool:
    """Whether this can name a tenant, a group or a user."""
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()


def _name(name: str) -> str:
    if not is_name(name):
        raise ValueError(f"a name has 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def _key_hash(text: str) -> str:
    if not re.fullmatch(HASH_PATTERN, text := text.strip().lower()):
        raise ValueError("expected `sha256:` and 64 hex digits: the hash of a key, never the key")
    return text


def _secret(secret: SecretStr, min_bytes: int = MIN_SECRET_BYTES) -> SecretStr:
    # A secret read from a file often ends in a newline on one replica and not on another.
    text = secret.get_secret_value().strip()
    if len(text.encode()) < min_bytes:
        raise ValueError(f"needs at least {min_bytes} bytes. Try `openssl rand -hex 32`")
    return SecretStr(text)


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an http:// or https:// URL")
    if parts.username is not None:
        raise ValueError("a URL must not hold a user or a password")
    return url


def _base_url(url: str) -> str:
    return _url(url).rstrip("/").removesuffix("/v1")


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_name)]
Secret = Annotated[SecretStr, AfterValidator(_secret)]
PolicyName = Annotated[Policy, BeforeValidator(_lower)]


class Tenant(Section):
    name: Name
    key_hashes: tuple[Annotated[str, AfterValidator(_key_hash)], ...] = ()
    """The hash of each of its API keys."""
    group: Name | None = None
    """Tenants of one group are one account: they have one cache and one vote."""
    policy: PolicyName = Policy.DETECTED
    """What it lends and borrows: `isolated`, `declared` or `detected`."""

    @property
    def account(self) -> str:
        # The prefixes keep a tenant out of a group that has its name.
        return f"group:{self.group}" if self.group else f"tenant:{self.name}"


class GatewaySettings(Section):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    """0 takes any free port."""
    upstream: Annotated[str, AfterValidator(_base_url)] | None = None
    """The engine's base URL, without `/v1`."""
    upstream_key: Annotated[SecretStr, AfterValidator(partial(_secret, min_bytes=1))] | None = None
    """The engine's own API key, if it has one."""
    salt_secret: Secret | None = None
    """The key from which salts are derived. Every replica needs the same one."""
    tenants: tuple[Tenant, ...] = ()
    """Who may call, and what each may share."""

    @model_validator(mode="after")
    def _check_tenants(self) -> Self:
        names: set[str] = set()
        owners: dict[str, str] = {}
        policies: dict[str, Policy] = {}
        for tenant in self.tenants:
            if tenant.name in names:
                raise ValueError(f"tenant {tenant.name!r} is listed twice")
            names.add(tenant.name)
            if policies.setdefault(tenant.account, tenant.policy) is not tenant.policy:
                raise ValueError(f"the tenants of group {tenant.group!r} differ in policy")
            for key_hash in tenant.key_hashes:
                if (owner := owners.setdefault(key_hash, tenant.name)) != tenant.name:
                    raise ValueError(f"tenants {owner!r} and {tenant.name!r} have the same key")
        return self

    @property
    def has_identity(self) -> bool:
        """Whether any way to identify a caller is configured."""
        return any(tenant.key_hashes for tenant in self.tenants)

    def pseudonym_of(self, tenant_name: str) -> str:
        """The name under which the detector and the audit log know this tenant's account."""
        if self.salt_secret is None:
            raise ValueError("gateway.salt_secret is not set")
        listed = (tenant for tenant in self.tenants if tenant.name == tenant_name)
        tenant = next(listed, None) or Tenant(name=tenant_name)
        return pseudonym(self.salt_secret.get_secret_value().encode(), tenant.account)
