"""Names that only one scope can produce, for the engine's state that a salt does not cover."""

import hmac


def sign(salt: str, purpose: str, data: bytes) -> str:
    return hmac.digest(salt.encode(), f"{purpose}:".encode() + data, "sha256")[:16].hex()
