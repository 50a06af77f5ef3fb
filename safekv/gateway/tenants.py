"""Each tenant's account and policy, from the settings and the keys file together."""

from safekv.gateway.key_file import KeyFile, read_keys
from safekv.gateway.names import fold
from safekv.gateway.settings import GatewaySettings, Tenant
from serving_hooks.scope import Policy

_STRICTEST_FIRST = (Policy.ISOLATED, Policy.DECLARED, Policy.BORROWS, Policy.DETECTED)


class Tenants:
    """Every tenant that this returns has its policy set."""

    def __init__(self, settings: GatewaySettings, file: KeyFile) -> None:
        self._settings, self._file = settings, file
        configured = {name: Tenant(name=name) for name in file.policies}
        configured |= {tenant.name: tenant for tenant in settings.tenants}
        policies: dict[str, list[Policy]] = {}
        for name, tenant in configured.items():
            stated = [Policy(one) for one in (tenant.policy, file.policies.get(name)) if one]
            policies.setdefault(tenant.account, []).extend(stated or [settings.default_policy])
        self._configured = {
            name: tenant.model_copy(
                update={"policy": min(policies[tenant.account], key=_STRICTEST_FIRST.index)}
            )
            for name, tenant in configured.items()
        }
        self._spellings = {fold(name): name for name in configured}
        self.by_key_hash = {record.hash: self.named(record.tenant) for record in file.keys}
        for tenant in self._configured.values():
            self.by_key_hash |= dict.fromkeys(tenant.key_hashes, tenant)

    @classmethod
    def load(cls, settings: GatewaySettings) -> "Tenants":
        """Raises ValueError if the keys file cannot be used."""
        return cls(settings, read_keys(settings.keys_file))

    def without_file_keys(self) -> "Tenants":
        """For a keys file that is gone. Its policies must not loosen for that."""
        return Tenants(self._settings, KeyFile(self._file.version, [], self._file.policies))

    def named(self, name: str) -> Tenant:
        """Raises ValueError for a name that would escape a tenant's policy by its spelling."""
        if tenant := self._configured.get(name):
            return tenant
        if other := self._spellings.get(fold(name)):
            raise ValueError(
                f"the tenant {name!a} is spelled almost like {other!a}, and would escape its"
                " policy: use one spelling, or give each a policy of its own"
            )
        return Tenant(name=name, policy=self._settings.default_policy)

    def names_by_pseudonym(self) -> dict[str, str]:
        """Lacks the tenants that only a token or a proxy names. A group is `group:NAME`."""
        known = {one.account: one for one in self.by_key_hash.values()}
        known |= {one.account: one for one in self._configured.values()}
        return {
            self._settings.pseudonym_of(tenant.name): account if tenant.group else tenant.name
            for account, tenant in known.items()
        }

    def count_voters(self) -> int | None:
        """The `detected` accounts that can sign in. None if tokens or a proxy name any number."""
        able = list(self.by_key_hash.values())
        if self._settings.jwt or self._settings.proxy:
            if self._settings.default_policy is Policy.DETECTED:
                return None
            able += self._configured.values()
        return len({tenant.account for tenant in able if tenant.policy is Policy.DETECTED})


def too_few_voters(num_voters: int | None, min_tenants: int) -> str | None:
    """What to tell the operator, if nothing can be promoted."""
    if num_voters is None or num_voters >= min_tenants:
        return None
    return (
        f"Only declared prefixes are shared: a promotion needs {min_tenants} voting accounts, and"
        f" the gateway has {num_voters}. Run `safekv keys add TENANT --policy detected` for"
        " tenants whose harmless text may be shared, or `safekv declare REQUEST.json`"
    )
