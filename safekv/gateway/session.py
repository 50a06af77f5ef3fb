"""The key by which a router keeps a conversation on the replica that has its cache."""

import hashlib
from typing import Any

import msgspec

from safekv.gateway.routes import Route

SESSION_HEADER = "X-Session-ID"
"""A caller may name its conversation here."""
_ROUTER_HEADERS = (
    SESSION_HEADER,  # vllm-router, production-stack and Ray Serve
    "X-SMG-Routing-Key",  # SGLang's router
    "X-AIBrix-Session-Key",
    "X-Dynamo-Session-ID",
)
_OPENING_LENGTH = 1024


def session_headers(salt: str, conversation: str) -> dict[str, str]:
    """Keyed by the salt, so that no caller can name another's session or test for its text."""
    # Every request needs one, and keyed BLAKE2 costs a third of an HMAC.
    text, secret = conversation.encode(errors="surrogatepass"), salt[-64:].encode()
    key = hashlib.blake2b(text, key=secret, digest_size=16).hexdigest()
    return dict.fromkeys(_ROUTER_HEADERS, key)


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
    return _as_text(turns[:_OPENING_LENGTH]) if isinstance(turns, str | list) else ""


def _text_of(content: object) -> str:
    """Text alone, because clients move their `cache_control` marks from turn to turn."""
    if isinstance(content, list):
        parts = content[:_OPENING_LENGTH]
        return "".join(_as_text(part.get("text", "")) for part in parts if isinstance(part, dict))
    return _as_text(content)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
