"""Names that only one scope can produce, for the engine's state that a salt does not cover."""

import hmac


def sign(salt: str, purpose: str, text: str) -> str:
    return hmac.digest(salt.encode(), f"{purpose}:{text}".encode(), "sha256")[:16].hex()
