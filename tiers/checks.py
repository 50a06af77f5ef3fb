"""The checks that a rule can name: does this match hold a real value of its kind?"""

import re
from collections.abc import Callable
from itertools import accumulate


def _luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _card(value: str) -> bool:
    """Any leading groups may be the card: an expiry date or a security code often follows."""
    leads = accumulate(re.findall(r"[0-9]+", value))
    return any(13 <= len(digits) <= 19 and _luhn(digits) for digits in leads)


def _iban(value: str) -> bool:
    leads = accumulate(re.findall(r"[0-9A-Za-z]+", value))
    return any(
        int("".join(str(int(char, 36)) for char in lead[4:] + lead[:4])) % 97 == 1
        for lead in leads
        if 15 <= len(lead) <= 34
    )


CHECKS: dict[str, Callable[[str], bool]] = {"card": _card, "iban": _iban}
