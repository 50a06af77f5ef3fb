"""Shows users' text in a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Of the same length, and with nothing that a terminal would obey."""
    return _CONTROL.sub("\ufffd", text.replace("\r", " "))
