"""Finds the words of a harmless text in whose place a private value can stand."""

import random
import re
from collections.abc import Callable

from tiers.classifier.encoder.public_names import PublicNames, read_names

Place = tuple[int, int]
Finder = Callable[[str], Place | None]

_PRONOUN = re.compile(r"\b(?:[Hh]e|[Ss]he|him|[Tt]he user|[Ss]omeone|[Ss]omebody)\b(?!')")
_NOUN = re.compile(
    r"(?<=[a-zà-ÿ,] )[A-Z][a-zà-ÿ]+(?: [A-Z][a-zà-ÿ]+)*\b"
    r"| (?:of|to|at|by|in|for|with|from|about) (?P<object>(?:the|an?) [a-z]+\b)"
)


def _may_be_word_problem(text: str) -> bool:
    return any(char.isdigit() for char in text)


class Places:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._figures = PublicNames(read_names("people"))

    def figure(self, text: str) -> Place | None:
        """The longest form of the first public figure's name."""
        return min(self._figures.find(text), key=lambda span: (span[0], -span[1]), default=None)

    def pronoun(self, text: str) -> Place | None:
        match = None if _may_be_word_problem(text) else _PRONOUN.search(text)
        return match.span() if match else None

    def noun(self, text: str) -> Place | None:
        """A proper name of any kind, or the object of an English preposition."""
        found = [match.span(match.lastgroup or 0) for match in _NOUN.finditer(text)]
        return self._rng.choice(found) if found and not _may_be_word_problem(text) else None
