"""Parses a request's JSON, within limits that bound the time and memory which that takes."""

import codecs
import gc
import math
import re
from typing import Any

import msgspec

from safekv.gateway.refusal import Refusal

MAX_VALUES = 250_000
"""Strings, field names, fractions, lists and objects."""
MAX_ITEMS = 1_500_000
"""The items of all lists and objects together. This leaves room for a prompt of token ids."""

_LONG_NUMBER = b"0" * 19
_VALUES_PER_LONG_NUMBER = 50
"""The time to convert a number grows with the square of its length."""
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'",[{0123456789'))
_UNIFY = bytes.maketrans(b'123456789"{.eE', b"000000000[[[[[")
_HALF_A_PAIR = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])"
    rb"|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F][0-9a-fA-F]{2})"
)


def _fraction(text: str) -> float:
    """msgspec's own conversion takes thirty times as long for a number such as 1e300."""
    if math.isinf(number := float(text)):
        raise ValueError("a number is out of range")
    return number


_DECODER = msgspec.json.Decoder(float_hook=_fraction)


def parse(raw: bytes, max_depth: int) -> dict[str, Any]:
    if len(raw) > MAX_VALUES and len(raw.translate(None, _ALL_BUT_MARKS)) > MAX_VALUES:
        _count_values(raw)
    gc.disable()  # It would search each new list for cycles many times, and JSON has none.
    try:
        body = _decode(raw.removeprefix(codecs.BOM_UTF8))
        is_too_deep = _is_deeper(body, max_depth)
    except RecursionError:
        is_too_deep = True
    except msgspec.DecodeError as error:
        raise Refusal(400, f"The body is not valid JSON in UTF-8: {error}.") from None
    except ValueError:
        raise Refusal(400, "The body is not valid JSON in UTF-8.") from None
    finally:
        gc.enable()
    if is_too_deep:
        raise Refusal(400, f"The body is nested deeper than the limit of {max_depth}.")
    if not isinstance(body, dict):
        raise Refusal(400, "The body must be a JSON object.")
    return body


def _count_values(raw: bytes) -> None:
    """Refuses a body past either limit. It counts marks outside strings, and builds no value."""
    if b'\\"' in raw:
        raw = raw.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    # One quote stays for each string, and then one `[` for each value other than a whole number.
    marks = b'"'.join(raw.split(b'"', 2 * MAX_VALUES)[::2]).translate(_UNIFY)
    if marks.count(b",") >= MAX_ITEMS:
        raise _too_many(MAX_ITEMS, "items in its lists and objects")
    if marks.count(b"[") + _VALUES_PER_LONG_NUMBER * marks.count(_LONG_NUMBER) > MAX_VALUES:
        raise _too_many(MAX_VALUES, "values other than short whole numbers")


def _decode(raw: bytes) -> object:
    try:
        return _DECODER.decode(raw)
    except msgspec.DecodeError:
        num_halves = raw.count(b"\\ud") + raw.count(b"\\uD")
        if not num_halves or b"\0" in raw:
            raise
    if num_halves > MAX_VALUES:
        raise Refusal(400, f"The body is not valid JSON, and has over {MAX_VALUES:,} surrogates.")
    # JavaScript cuts strings in the middle of an emoji, and no tokenizer takes half of one.
    # Meanwhile NULs stand for escaped backslashes, which begin no escape.
    raw = _HALF_A_PAIR.sub("\ufffd".encode(), raw.replace(b"\\\\", b"\0\0"))
    return _DECODER.decode(raw.replace(b"\0", b"\\"))


def _is_deeper(value: object, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        # The items of every list and object in a level, with no loop in Python.
        if not (level := gc.get_referents(*level)):
            return False
    return not {dict, list}.isdisjoint(map(type, level))


def _too_many(limit: int, things: str) -> Refusal:
    return Refusal(413, f"The body has more than the limit of {limit:,} {things}.")
