"""The checks that a rule can name: does this match hold a real value of its kind?"""

import base64
import importlib
import ipaddress
import re
from collections.abc import Callable
from functools import cache
from itertools import accumulate, pairwise, takewhile

import phonenumbers
from mnemonic import Mnemonic
from stdnum import luhn
from stdnum.iso7064 import mod_97_10

Check = Callable[[str], bool]

_PHONE_REGIONS = ("GB", "DE", "FR", "IT", "CN", "AU", "IN", "JP")
_RESOLVERS = {"1.1.1.1", "1.0.0.1", "8.8.8.8", "8.8.4.4", "9.9.9.9", "1.2.3.4"}
_NOBODY = [
    ipaddress.ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.168.0.0/16", "224.0.0.0/3", "::/8", "fe80::/112", "ff00::/8"),
    )
]
_PLACEHOLDER = re.compile(
    r"^[$%]?[{<(\[]|^\$[A-Z_]+$|^%s|your|x{4}|\*{3}|\.{3}|example|placeholder|redacted|change.?me"
    r"|^(?:pass(?:word)?|secret|token|pwd)$|^[a-z_.]+[(\[]|^(?:process\.env|os|self|config)\.",
    re.IGNORECASE,
)
_PASSWORD_HEADER = re.compile("pass|pwd|kennwort|contraseña", re.IGNORECASE)
_NO_PASSWORD = re.compile(
    r"[A-Z]+(?:_[A-Z]+)+|\$[a-z_]+|@\w+@|#\{.*"
    r"|(?i:[a-z_]+\.[a-z_.]*(?:pass|pw|secret|value)[a-z_]*|[a-z _.-]*password[a-z _.-]*"
    r"|(?:[a-z]+[ _.-])*(?:api)?(?:secret|token|key)|true|false|null|none|string|required|hidden)"
)
"""A variable, a label or a type, where a password could stand."""
_CHANGE_OF_KIND = re.compile(r"[0-9](?=[a-zA-Z])|[a-zA-Z](?=[0-9])|[a-z](?=[A-Z][a-z]?[A-Z0-9])")
_BIP39 = Mnemonic("english")
_BIP39_WORDS = frozenset(_BIP39.wordlist)


def _leads(value: str) -> list[str]:
    """Any leading groups may be the value: an expiry date or another word often follows."""
    return list(accumulate(re.findall(r"[0-9A-Za-z]+", value)))


def _card(value: str) -> bool:
    leads = _leads(value)
    return any(
        13 <= len(lead) <= 19 and len(set(lead)) > 1 and luhn.is_valid(lead) for lead in leads
    )


def _iban(value: str) -> bool:
    leads = (lead for lead in _leads(value.upper()) if 15 <= len(lead) <= 34)
    return any(
        sum(map(str.isdigit, lead)) >= 8 and mod_97_10.is_valid(lead[4:] + lead[:4])
        for lead in leads
    )


def _phone(value: str) -> bool:
    """A number that one of the larger countries with a trunk zero could have given out."""
    for region in _PHONE_REGIONS:
        try:
            if phonenumbers.is_valid_number(phonenumbers.parse(value, region)):
                return True
        except phonenumbers.NumberParseException:
            continue
    return False


def _ip_address(value: str) -> bool:
    """One that can point at a person: not loopback, a home network's or a public resolver's."""
    try:
        address = ipaddress.ip_address(value)
    except ValueError:
        return False
    is_network = value.endswith((".0", "::"))
    return not (is_network or value in _RESOLVERS or any(address in net for net in _NOBODY))


def _secret(value: str) -> bool:
    """Neither a placeholder, nor code that fetches a secret, nor a run through the alphabet."""
    steps = sum(ord(second) - ord(first) == 1 for first, second in pairwise(value))
    is_alphabet = len(value) >= 20 and steps > 0.8 * len(value)
    return not (_PLACEHOLDER.search(value) or is_alphabet or len(set(value)) < 3)


def _mixed(value: str) -> bool:
    """A secret that cannot be a word or a variable's name."""
    return _secret(value) and bool(re.search(r"[0-9]|[a-zA-Z][!@#$%^&*+]+[a-zA-Z]", value))


def _password(value: str) -> bool:
    """For a place that only a password takes, so that a plain word counts too."""
    return _secret(value) and not _NO_PASSWORD.fullmatch(value)


def _random(value: str) -> bool:
    """Letters and digits take turns, as they do not in a name with a version or a year."""
    return _secret(value) and len(_CHANGE_OF_KIND.findall(value)) >= 4


def _base64(value: str) -> bool:
    """It decodes to text that could be a password, or a user's name and password."""
    try:
        text = base64.b64decode(value, validate=True).decode("ascii").replace("\n", "")
    except ValueError:
        return False
    return text.isprintable() and (text.startswith('{"') or _password(text.rpartition(":")[2]))


def _seed_phrase(value: str) -> bool:
    """It starts with a wallet's words and their checksum (BIP-39). Tutorials repeat one word."""
    words = list(takewhile(_BIP39_WORDS.__contains__, re.findall("[a-z]+", value.lower())))
    lengths = range(12, len(words) + 1, 3)
    return len(set(words)) > 3 and any(_BIP39.check(" ".join(words[:n])) for n in lengths)


def _password_column(table: str) -> bool:
    """A header and a row of as many cells, with a secret under the header's word for password."""
    lines = table.splitlines()
    header, row = lines[0], lines[-1]
    separator = max(",;\t|", key=header.count)
    names, cells = ([cell.strip(' "') for cell in line.split(separator)] for line in (header, row))
    return len(names) == len(cells) > 1 < len(lines) and any(
        _PASSWORD_HEADER.search(name) and re.fullmatch(r"\S{5,}", cell) and _secret(cell)
        for name, cell in zip(names, cells, strict=True)
    )


_BUILT_IN: dict[str, Check] = {
    "card": _card,
    "iban": _iban,
    "phone": _phone,
    "ip_address": _ip_address,
    "secret": _secret,
    "mixed_secret": _mixed,
    "random_secret": _random,
    "base64_secret": _base64,
    "password": _password,
    "seed_phrase": _seed_phrase,
    "password_column": _password_column,
}


@cache
def find_check(name: str) -> Check:
    """One of ours, or a module of python-stdnum, such as `luhn` or `es.dni`."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    try:
        if re.fullmatch(r"\w+(\.\w+)?", name):
            check: Check = importlib.import_module(f"stdnum.{name}").is_valid
            return check
    except (ImportError, AttributeError):
        pass
    raise ValueError(f"should be {', '.join(_BUILT_IN)} or a module of python-stdnum, like es.dni")
