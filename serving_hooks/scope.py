"""Who a request belongs to, carried in the one field that every engine has: its cache salt.

A salt reads `skv1-<policy>-<account>-<scope>`. The account is a pseudonym, safe to log. The scope
names a namespace in the engine's cache, so the salt as a whole is a secret.
"""

import hmac
import re
import secrets
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

MIN_SECRET_BYTES = 16
SEED_ACCOUNT, VALIDATOR_ACCOUNT, DECLARING_ACCOUNT = "0" * 32, "1" * 32, "2" * 32
"""The accounts of SafeKV's own requests, which do not count as tenants' traffic."""
CHECK_ACCOUNT = "690843f4fa99d021fd8ed3adae891eee"
"""Another, for the gateway's checks. Stored usage has rows under this very name."""
SEED_SALT = f"skv1-isolated-{SEED_ACCOUNT}-{SEED_ACCOUNT}"
"""The salt of seeds. It is no secret, so engines treat a client that sends it as unsalted."""


class Policy(StrEnum):
    ISOLATED = "isolated"
    """Borrows nothing."""
    DECLARED = "declared"
    """Borrows the prefixes that the operator lists. Its text never goes to the detector."""
    BORROWS = "borrows"
    """Also reads what is promoted. Its text never leaves the engine, and it casts no vote."""
    DETECTED = "detected"
    """Also votes: its text goes to the detector, and what the tiers clear of it may be lent."""


_SALT = re.compile(rf"skv1-({'|'.join(Policy)})-([0-9a-f]{{32}})-[0-9a-f]{{32}}")


@dataclass(frozen=True, slots=True)
class Scope:
    """What the hook needs to know of a salt. The engine's own hashing does the namespacing."""

    policy: Policy
    account: str

    @classmethod
    @lru_cache(maxsize=4096)
    def from_salt(cls, salt: str | None) -> "Scope":
        """A missing or foreign salt has no account, and borrows nothing."""
        match = _SALT.fullmatch(salt or "")
        return cls(Policy(match[1]), match[2]) if match else cls(Policy.ISOLATED, "")


def derive_salt(
    secret: bytes, account: str, *, user: str = "", policy: Policy = Policy.BORROWS
) -> str:
    """The salt for one account, or for one end user within it.

    All users of an account have one vote between them, and none reads another's private blocks.
    """
    scope = _keyed_name(secret, "scope", policy, account, user)
    return f"skv1-{policy}-{pseudonym(secret, account)}-{scope}"


def validator_salt(secret: bytes, account: str) -> str:
    """For Tier 3's questions, which are cached apart for each account that they are about."""
    return f"skv1-{Policy.ISOLATED}-{VALIDATOR_ACCOUNT}-{_keyed_name(secret, 'scope', account)}"


def checking_salt() -> str:
    """For the gateway's check of an engine. It borrows nothing, so no hit on it is rightful."""
    return f"skv1-{Policy.ISOLATED}-{CHECK_ACCOUNT}-{secrets.token_hex(16)}"


def declaring_salt() -> str:
    """For a declared request whose tokens the hook is to report. Only its maker knows it."""
    return f"skv1-{Policy.ISOLATED}-{DECLARING_ACCOUNT}-{secrets.token_hex(16)}"


def pseudonym(secret: bytes, account: str) -> str:
    """The name under which the detector knows an account."""
    return _keyed_name(secret, "account", account)


def single_use_salt() -> str:
    """For a request that came with no salt: a namespace that no other request can name."""
    return f"once-{secrets.token_hex(16)}"


def _keyed_name(secret: bytes, *fields: str) -> str:
    if len(secret) < MIN_SECRET_BYTES:
        raise ValueError(f"the salt secret needs at least {MIN_SECRET_BYTES} bytes")
    # Lengths go in too, or tenant `ab` with user `c` would be tenant `a` with user `bc`.
    encoded = (field.encode(errors="surrogatepass") for field in fields)
    message = b"".join(len(field).to_bytes(4, "big") + field for field in encoded)
    return hmac.digest(secret, message, "sha256")[:16].hex()
