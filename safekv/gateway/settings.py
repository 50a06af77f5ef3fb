"""The `gateway` section of the settings file."""

import re
from functools import partial
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, SecretStr, model_validator

from configs.section import RelativePath, Secret, Section, check_secret
from safekv.gateway.keys import HASH_PATTERN
from safekv.gateway.names import clean_name, fold
from safekv.gateway.routes import RouteName
from serving_hooks.scope import Policy, derive_salt, pseudonym


def _key_hash(text: str) -> str:
    if not re.fullmatch(HASH_PATTERN, text := text.strip().lower()):
        raise ValueError("expected `sha256:` and 64 hex digits: the hash of a key, never the key")
    return text


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an http:// or https:// URL")
    if parts.username is not None:
        raise ValueError("a URL must not hold a user or a password")
    return url


def base_url(url: str) -> str:
    return _url(url).rstrip("/").removesuffix("/v1")


def check_private_url(url: str) -> str:
    """Whoever can change a reply from this URL can pose as any tenant."""
    parts = urlsplit(_url(url))
    if parts.scheme != "https" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("signing keys must come over https, unless from this machine")
    return url


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(clean_name)]
PolicyName = Annotated[Policy, BeforeValidator(_lower)]
Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]
BaseUrl = Annotated[str, AfterValidator(base_url)]
UpstreamKey = Annotated[SecretStr, AfterValidator(partial(check_secret, min_bytes=1))]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")]


class Upstream(Section):
    url: BaseUrl
    """The base URL of this model's engine or router, without `/v1`."""
    key: UpstreamKey | None = None
    """Its API key. With none, `upstream_key`."""

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, given: object) -> object:
        return {"url": given} if isinstance(given, str) else given

    @property
    def plain_key(self) -> str:
        return self.key.get_secret_value() if self.key else ""


class Limits(Section):
    """Each replica counts for itself."""

    max_body_bytes: Annotated[ByteSize, Field(ge=1)] = ByteSize(16 * 2**20)
    """The size of one request, once decompressed, such as `16MiB`."""
    max_depth: Annotated[int, Field(ge=1, le=200)] = 64
    """How deeply its JSON may nest."""
    requests_per_minute: Annotated[int, Field(ge=1)] | None = None
    """For each tenant. A whole minute's worth may come at once."""
    max_open_requests: Annotated[int, Field(ge=1)] = 1024
    """How many requests of one tenant may be under way."""
    max_held_bytes: Annotated[ByteSize, Field(ge=1)] = ByteSize(128 * 2**20)
    """The memory for one tenant's bodies until the engine has them, and for its unread replies."""


class JwtSettings(Section):
    issuer: Annotated[str, Field(min_length=1)]
    """What a token's `iss` must be, to the letter."""
    audience: Annotated[str, Field(min_length=1)]
    """What its `aud` must hold."""
    jwks_url: Annotated[str, AfterValidator(check_private_url)] | None = None
    """Where the signing keys are. With none, OpenID Connect discovery at the issuer finds them."""
    algorithms: Annotated[tuple[Algorithm, ...], Field(min_length=1)] = ("RS256", "ES256")
    """The signatures that are accepted. Only those with a public key can be listed."""
    tenant_claim: str = "tenant"
    """The claim that names the tenant. Callers must not be able to choose its value."""
    user_claim: str | None = None
    """A claim, such as `sub`, that gives each end user a cache of their own."""

    @model_validator(mode="after")
    def _check_discovery(self) -> Self:
        if self.jwks_url is None:
            try:
                check_private_url(self.issuer)
            except ValueError as error:
                raise ValueError(f"without a jwks_url the issuer is asked, so: {error}") from None
        return self


class ProxySettings(Section):
    secret: Secret
    """What the operator's proxy sends in `X-SafeKV-Proxy-Secret`, to be believed."""
    tenant_header: HeaderName = "X-SafeKV-Tenant"
    """The header in which it names the tenant. It must overwrite the caller's own."""


class Tenant(Section):
    name: Name
    """As in the keys file, a token or the proxy's header."""
    key_hashes: tuple[Annotated[str, AfterValidator(_key_hash)], ...] = ()
    """The hash of each of its API keys."""
    group: Name | None = None
    """Tenants of one group are one account: they have one cache and one vote."""
    policy: PolicyName | None = None
    """What it lends and borrows. With none, the gateway's `default_policy`."""
    limits: Limits = Limits()
    """Those that are given replace the gateway's, for this tenant."""

    @property
    def account(self) -> str:
        # The prefixes keep a tenant out of a group that has its name.
        return f"group:{self.group}" if self.group else f"tenant:{self.name}"


class GatewaySettings(Section):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    """0 takes any free port."""
    upstream: BaseUrl | None = None
    """The base URL, without `/v1`, of the one engine or router that gets every request."""
    upstreams: dict[Name, Upstream] = Field(default_factory=dict)
    """In its place: from each model's name, as its engine serves it, to a URL or to these two."""
    upstream_key: UpstreamKey | None = None
    """The engines' own API key, if they have one."""
    salt_secret: Secret | None = None
    """The key from which salts are derived. Every replica needs the same one."""
    pseudonym_secret: Secret | None = None
    """When `salt_secret` is changed, put the first one here, so that accounts keep their names."""
    tenants: tuple[Tenant, ...] = ()
    """A tenant that a key file, a token or a proxy names need not be listed."""
    default_policy: PolicyName = Policy.BORROWS
    """For a tenant with no policy of its own: `isolated`, `declared`, `borrows` or `detected`."""
    keys_file: RelativePath | None = None
    """The file that `safekv keys` manages. A change to it needs no restart."""
    jwt: JwtSettings | None = None
    """Accept signed tokens from an identity provider."""
    proxy: ProxySettings | None = None
    """Accept the word of the operator's own proxy."""
    limits: Limits = Limits()
    """What each tenant may send."""
    max_total_held_bytes: Annotated[ByteSize, Field(ge=1)] = ByteSize(384 * 2**20)
    """As `limits.max_held_bytes`, for all tenants together. The default suits 1 GiB of memory."""
    idle_seconds: Annotated[float, Field(gt=0, le=86400)] = 65
    """How long a connection may take to send its next request's headers.

    Keep it above the idle timeout of your load balancer.
    """
    check_upstream: bool = True
    """Whether to probe each upstream at start, and close the routes that ignore the salt."""
    metrics_token: Secret | None = None
    """Turns `GET /metrics` on, for those who send this as a bearer token."""
    routes: tuple[Annotated[RouteName, BeforeValidator(_lower)], ...] = get_args(RouteName)
    """Leave out those on which the engine ignores a salt."""
    extra_fields: tuple[str, ...] = ()
    """Body fields to pass besides the known ones. None of them may reach shared state."""

    @model_validator(mode="after")
    def _check_upstreams(self) -> Self:
        if self.upstream and self.upstreams:
            raise ValueError("set `upstream` or `upstreams`, not both")
        return self

    @model_validator(mode="after")
    def _check_tenants(self) -> Self:
        names: set[str] = set()
        owners: dict[str, str] = {}
        policies: dict[str, Policy] = {}
        groups: dict[str, str] = {}
        for tenant in self.tenants:
            if tenant.name in names:
                raise ValueError(f"tenant {tenant.name!r} is listed twice")
            names.add(tenant.name)
            if (group := tenant.group) and groups.setdefault(fold(group), group) != group:
                raise ValueError(
                    f"groups {groups[fold(group)]!a} and {group!a} are spelled almost alike"
                )
            policy = tenant.policy or self.default_policy
            if policies.setdefault(tenant.account, policy) is not policy:
                raise ValueError(f"the tenants of group {tenant.group!r} differ in policy")
            for key_hash in tenant.key_hashes:
                if (owner := owners.setdefault(key_hash, tenant.name)) != tenant.name:
                    raise ValueError(f"tenants {owner!r} and {tenant.name!r} have the same key")
        return self

    @property
    def has_identity(self) -> bool:
        """Whether any way to identify a caller is configured."""
        has_keys = any(tenant.key_hashes for tenant in self.tenants)
        return has_keys or bool(self.keys_file or self.jwt or self.proxy)

    def upstream_of(self, model: str) -> Upstream | None:
        """Where requests for this model go, and with which key. None if they go nowhere."""
        if self.upstream:
            return Upstream(url=self.upstream, key=self.upstream_key)
        found = self.upstreams.get(model)
        return found and Upstream(url=found.url, key=found.key or self.upstream_key)

    def pseudonym_of(self, tenant_name: str) -> str:
        """The name under which the detector and the audit log know this tenant's account."""
        unlisted = Tenant(name=tenant_name)
        tenant = next((one for one in self.tenants if one.name == unlisted.name), unlisted)
        return pseudonym(_bytes(self.pseudonym_secret or self.salt_secret), tenant.account)

    def salt_of(self, tenant: Tenant, user: str = "") -> str:
        secret, policy = _bytes(self.salt_secret), tenant.policy or self.default_policy
        salt = derive_salt(secret, tenant.account, user=user, policy=policy)
        if self.pseudonym_secret is None:
            return salt
        # Under a new name, an account would vote twice: once as itself before the change.
        lasting_name = pseudonym(_bytes(self.pseudonym_secret), tenant.account)
        return salt.replace(pseudonym(secret, tenant.account), lasting_name)


def _bytes(secret: SecretStr | None) -> bytes:
    if secret is None:
        raise ValueError("gateway.salt_secret is not set")
    return secret.get_secret_value().encode()
