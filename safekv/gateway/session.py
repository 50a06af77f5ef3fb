"""The key by which a router keeps a conversation on the replica that has its cache."""

import hashlib
from typing import Any

from safekv.gateway.routes import Route

SESSION_HEADER = "X-Session-ID"
"""A caller may name its conversation here. vllm-router reads the same header."""
SGLANG_ROUTER_HEADER = "X-SMG-Routing-Key"
_OPENING_LENGTH = 1024


def session_headers(salt: str, conversation: str) -> dict[str, str]:
    """Keyed by the salt, so that no caller can name another's session or test for its text."""
    # Every request needs one, and keyed BLAKE2 costs a third of an HMAC.
    text, secret = conversation.encode(errors="surrogatepass"), salt[-64:].encode()
    key = hashlib.blake2b(text, key=secret, digest_size=16).hexdigest()
    return {SESSION_HEADER: key, SGLANG_ROUTER_HEADER: key}


def conversation_of(route: Route, body: dict[str, Any]) -> str:
    """What each turn repeats: the caller's name for the conversation, or its first message."""
    if route.name == "responses" and (
        body.get("store") is not False or body.get("previous_response_id")
    ):
        return ""  # A stored response is on one replica, and a request for it has no body.
    if isinstance(named := body.get("session_id") or body.get("prompt_cache_key"), str):
        return named
    turns = body.get("messages") or body.get("input") or body.get("prompt")
    if isinstance(turns, list) and turns and isinstance(turns[0], dict):
        for turn in turns:
            if isinstance(turn, dict) and turn.get("role") not in ("system", "developer"):
                return _text_of(turn.get("content"))
    return str(turns[:_OPENING_LENGTH]) if isinstance(turns, str | list) else ""


def _text_of(content: object) -> str:
    """Text alone, because clients move their `cache_control` marks from turn to turn."""
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return str(content)
