"""Turns the body that a caller sent into the one that the engine may see. No I/O.

The body is always parsed and written anew, so the engine cannot read it differently: a repeated
or escaped key is gone by the time it arrives.
"""

import codecs
import hmac
import json
import re
import secrets
from typing import Any

import msgspec

from safekv.gateway import media
from safekv.gateway.refusal import Refusal
from safekv.gateway.routes import Route
from safekv.gateway.signing import sign

MAX_BRACKETS = 250_000
"""Bounds the time for which one body's lists and objects hold up every other request."""

_SMALL_BYTES = 2**15
_CONTAINERS = (dict, list)
_RESPONSE_ID = re.compile("resp_([0-9a-f]{24})([0-9a-f]{32})")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


def parse(raw: bytes, max_depth: int) -> dict[str, Any]:
    # Counting spares a long list of tokens the walk below. A small body is quicker to walk.
    most_brackets = raw.count(b"[") + raw.count(b"{") if len(raw) > _SMALL_BYTES else len(raw)
    if most_brackets > MAX_BRACKETS:
        raise Refusal(413, f"The body has more than the limit of {MAX_BRACKETS:,} brackets.")
    try:
        body = _decode(raw.removeprefix(codecs.BOM_UTF8))
        is_too_deep = (
            most_brackets > max_depth
            and isinstance(body, _CONTAINERS)
            and _is_deeper(body, max_depth)
        )
    except RecursionError:
        is_too_deep = True
    except (msgspec.DecodeError, json.JSONDecodeError) as error:
        raise Refusal(400, f"The body is not valid JSON in UTF-8: {error}.") from None
    except ValueError:
        raise Refusal(400, "The body is not valid JSON in UTF-8.") from None
    if is_too_deep:
        raise Refusal(400, f"The body is nested deeper than the limit of {max_depth}.")
    if not isinstance(body, dict):
        raise Refusal(400, "The body must be a JSON object.")
    return body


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
        # vLLM stores a response under its request's id. An id that proves its owner lets any
        # replica check it, with nothing to remember and no reply to rewrite.
        nonce = secrets.token_hex(12)
        kept["request_id"] = f"resp_{nonce}{sign(salt, 'response', nonce)}"
    return msgspec.json.encode(kept), dropped


def check_response_id(response_id: object, salt: str) -> None:
    """Another scope's response looks like one that does not exist."""
    match = _RESPONSE_ID.fullmatch(response_id) if isinstance(response_id, str) else None
    if not match or not hmac.compare_digest(match[2], sign(salt, "response", match[1])):
        raise Refusal(404, "No response has this id.")


def _decode(raw: bytes) -> object:
    try:
        return msgspec.json.decode(raw)
    except msgspec.DecodeError:
        if not _SURROGATE.search(raw):
            raise
    # JavaScript cuts strings in the middle of an emoji, and no tokenizer takes half of one.
    text = json.dumps(json.loads(raw.decode()), ensure_ascii=False)
    return msgspec.json.decode(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _is_deeper(value: dict[str, Any] | list[Any], max_depth: int) -> bool:
    if not max_depth:
        return True
    for child in value.values() if isinstance(value, dict) else value:
        if type(child) in _CONTAINERS and _is_deeper(child, max_depth - 1):
            return True
    return False
