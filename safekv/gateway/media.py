"""Keeps each scope's images, audio and video apart in vLLM's media caches, which take no salt."""

import base64
import secrets
from collections.abc import Callable
from typing import Any

import msgspec

from safekv.gateway.refusal import Refusal
from safekv.gateway.signing import sign

MAX_PARTS = 4096
"""The images, sounds and videos of one request."""

_URL_FIELDS = frozenset({"image_url", "audio_url", "video_url"})
_MEDIA_FIELDS = _URL_FIELDS | {
    "input_audio",
    "image_pil",
    "image_embeds",
    "audio_embeds",
    "video_embeds",
}
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal", "thinking")
_CONTAINERS = frozenset({dict, list})

Part = dict[str, Any]


def assign_ids(turns: object, salt: str) -> None:
    """For OpenAI's formats, in which vLLM caches a part under its `uuid` if it has one."""
    for part in _parts(turns, _needs_id):
        if (chosen := part.get("uuid")) is not None:
            part["uuid"] = sign(salt, "media", msgspec.json.encode(chosen))
        else:
            _assign_id(part, salt)


def mark_images(turns: object, salt: str) -> None:
    """For Anthropic's format, in which vLLM drops a `uuid` and hashes the image's file.

    JPEG, PNG, GIF and WebP decoders all ignore bytes past the end of the image.
    """
    mark = sign(salt, "image", b"").encode()
    for part in _parts(turns, _is_image):
        source = part["source"]
        if source.get("type") == "url":
            raise Refusal(
                400,
                "Send images as base64 on this route: the engine would cache a linked one"
                " for all tenants.",
            )
        try:
            source["data"] = base64.b64encode(base64.b64decode(source["data"]) + mark).decode()
        except (KeyError, TypeError, ValueError):
            raise Refusal(400, "An image's `data` is not valid base64.") from None


def _needs_id(part: Part) -> bool:
    return part.get("uuid") is not None or (
        not _MEDIA_FIELDS.isdisjoint(part) and part.get("type") not in _TEXT_TYPES
    )


def _is_image(part: Part) -> bool:
    return part.get("type") == "image" and isinstance(part.get("source"), dict)


def _assign_id(part: Part, salt: str) -> None:
    fields = _MEDIA_FIELDS.intersection(part)
    if not (media := {name: part[name] for name in fields if part[name] is not None}):
        return
    # Given a `uuid`, vLLM tells the kind of a part by its fields, even by the null ones.
    for name in fields.difference(media):
        del part[name]
    if any(_is_link(media[name]) for name in _URL_FIELDS.intersection(media)):
        # What a link shows can change, and a lasting id would serve what it showed before.
        part["uuid"] = secrets.token_hex(16)
    else:
        part["uuid"] = sign(salt, "content", msgspec.json.encode(media, order="sorted"))


def _is_link(value: object) -> bool:
    url = value.get("url") if isinstance(value, dict) else value
    return not (isinstance(url, str) and url.startswith("data:"))


def _parts(turns: object, is_media: Callable[[Part], bool]) -> list[Part]:
    """Only where parts can be: a `uuid` among a tool's arguments is the caller's own data."""
    parts, nodes = [], [turns]
    for node in filter(None, nodes):
        if type(node) is dict:
            if is_media(node):
                parts.append(node)
            nodes += node.get("content"), node.get("output")
        elif type(node) is list and not _CONTAINERS.isdisjoint(map(type, node)):
            nodes += node
    if len(parts) > MAX_PARTS:
        raise Refusal(413, f"The body has more than the limit of {MAX_PARTS:,} media parts.")
    return parts
