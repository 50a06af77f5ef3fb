"""Names that only one scope can produce, for the engine's state that a salt does not cover."""

import hmac


def sign(salt: str, purpose: str, text: str) -> str:
    message = f"{purpose}:{text}".encode(errors="surrogatepass")
    return hmac.digest(salt.encode(), message, "sha256")[:16].hex()
