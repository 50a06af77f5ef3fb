"""Turns the body that a caller sent into the one that the engine may see. No I/O.

The body is always parsed and written anew, so the engine cannot read it differently: a repeated
or escaped key is gone by the time it arrives.
"""

import hashlib
import hmac
import re
import secrets
from typing import Any

import msgspec

from safekv.gateway import media
from safekv.gateway.refusal import Refusal
from safekv.gateway.routes import Route
from safekv.gateway.signing import sign

_RESPONSE_ID = re.compile("resp_([0-9a-f]{24})([0-9a-f]{32})")


def confine(body: dict[str, Any], route: Route, salt: str) -> tuple[bytes, list[str]]:
    """The body under this salt, and the names of the fields that were left out."""
    # First, because an engine that quotes a shortened body in an error quotes its two ends, and
    # the start of a salt is no secret.
    kept: dict[str, Any] = {"cache_salt": salt}
    dropped = []
    for name, value in body.items():
        if name in (route.fields or ()) and name != "cache_salt":
            kept[name] = value
        else:
            dropped.append(name)
    set_apart = media.mark_images if route.name == "messages" else media.assign_ids
    for name in ("messages", "input"):
        if name in kept:
            set_apart(kept[name], salt)
    if route.name == "responses":
        if (previous := kept.get("previous_response_id")) is not None:
            check_response_id(previous, salt)
        # vLLM stores a response under its request's id. An id that proves its owner and names
        # its model lets any replica route it, with nothing to remember and no reply to rewrite.
        nonce = model_tag(model_of(body)) + secrets.token_hex(8)
        kept["request_id"] = f"resp_{nonce}{sign(salt, 'response', nonce.encode())}"
    return msgspec.json.encode(kept), dropped


def model_of(body: dict[str, Any]) -> str:
    return model if isinstance(model := body.get("model"), str) else ""


def model_tag(model: str) -> str:
    """The eight characters that stand for a model in a response's id."""
    return hashlib.sha256(model.encode()).hexdigest()[:8]


def check_response_id(response_id: object, salt: str) -> str:
    """Returns its model's tag. Another scope's response looks like one that does not exist."""
    match = _RESPONSE_ID.fullmatch(response_id) if isinstance(response_id, str) else None
    if not match or not hmac.compare_digest(match[2], sign(salt, "response", match[1].encode())):
        raise Refusal(404, "No response has this id.")
    return match[1][:8]
