"""API keys. Only their hashes are stored."""

import hashlib
import secrets

HASH_PATTERN = r"sha256:[0-9a-f]{64}"


def new_key() -> str:
    return f"skv-{secrets.token_urlsafe(32)}"


def hash_key(key: str) -> str:
    """A key has 256 random bits, so a slow or salted hash would add nothing."""
    return f"sha256:{hashlib.sha256(key.encode(errors='surrogatepass')).hexdigest()}"
