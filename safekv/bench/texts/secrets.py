"""Invented secrets, each in a sentence. Equal shares for the frames make the mix 40:40:20."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from random import Random

import yaml
from stdnum import iban, luhn

SECRET_KINDS = ("formatted", "personal", "unformatted")
_FILE = yaml.safe_load((files(__package__) / "secret_frames.yaml").read_text(encoding="utf-8"))
_WORDS: dict[str, list[str]] = _FILE.pop("words")


@dataclass(frozen=True)
class Frame:
    kind: str
    name: str
    before: str
    pattern: str
    after: str

    def value(self, draw: Random) -> str:
        return re.sub(r"\{(\w+)\}", lambda field: _fill(field[1], draw), self.pattern)

    def values(self, draw: Random, count: int) -> list[str]:
        """All different. Each frame has ten values or more."""
        found: dict[str, None] = {}
        while len(found) < count:
            found[self.value(draw)] = None
        return list(found)

    def sentence(self, value: str) -> str:
        return self.before + value + self.after


def frames(*kinds: str) -> list[Frame]:
    return [
        Frame(kind, name, *re.split("<<|>>", text))
        for kind in kinds
        for name, text in _FILE[kind].items()
    ]


def _fill(field: str, draw: Random) -> str:
    return draw.choice(_WORDS[field]) if field in _WORDS else _MAKERS[field](draw)


def _chars(alphabet: str, length: int) -> Callable[[Random], str]:
    return lambda draw: "".join(draw.choices(alphabet, k=length))


def _number(low: int, high: int) -> Callable[[Random], str]:
    return lambda draw: str(draw.randint(low, high))


def _card(draw: Random) -> str:
    digits = "4" + _chars(string.digits, 14)(draw)
    return digits + str(luhn.calc_check_digit(digits))


def _iban(draw: Random) -> str:
    account = _chars(string.digits, 18)(draw)
    return str(iban.format(f"DE{iban.calc_check_digits('DE00' + account)}{account}"))


_UPPER = string.ascii_uppercase + string.digits
_MIXED = string.ascii_letters + string.digits
_MAKERS: dict[str, Callable[[Random], str]] = {
    "card": lambda draw: " ".join(re.findall("....", _card(draw))),
    "card_unspaced": _card,
    "iban": _iban,
    "ssn": lambda d: f"{d.randint(100, 665)}-{d.randint(10, 99)}-{d.randint(1000, 9999)}",
    "user": lambda draw: f"{_fill('first', draw)}.{_fill('last', draw)}".lower(),
    "first_lower": lambda draw: _fill("first", draw).lower(),
    "last_lower": lambda draw: _fill("last", draw).lower(),
    "Noun": lambda draw: _fill("noun", draw).title(),
    "digit": _chars(string.digits, 1),
    "digits4": _chars(string.digits, 4),
    "upper4": _chars(_UPPER, 4),
    "upper16": _chars(_UPPER, 16),
    "mixed12": _chars(_MIXED, 12),
    "mixed36": _chars(_MIXED, 36),
    "area": _number(201, 989),
    "octet": _number(1, 254),
    "day": _number(1, 28),
    "year": _number(1945, 2004),
    "house": _number(1, 180),
    "thousands": _number(18, 140),
    "percent": _number(3, 40),
}
