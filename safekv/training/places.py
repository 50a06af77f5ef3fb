"""Finds the words of a harmless text in whose place another value can stand."""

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
_IDENTIFIER = re.compile(
    r"(?<![\w@./-])[A-Za-z]{2,}(?:(?:[_.][a-z]{2,}|(?<=[a-z])[A-Z][a-z]+)){1,5}(?![\w@./-])"
)
_ACRONYM = re.compile(r"(?<=[a-z,] )[A-Z]{2,5}s?(?=[ ,.])")
_ASSISTANT = re.compile(r"\b(?:Claude|ChatGPT|[Tt]he (?:assistant|agent|model|AI|LLM))\b")
# After one of these words, an example may well be a real credential.
_END_OF_DESCRIPTION = re.compile(
    r'"description": "(?![^"]*(?i:key|token|secret|pass|auth))[^"]{8,120}?(?P<end>\.?)(?=")'
)
_PLAIN_WORD = re.compile(r"(?<= )[a-z]{5,14}(?= )")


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
        return None if _may_be_word_problem(text) else self._any(_NOUN, text)

    def identifier(self, text: str) -> Place | None:
        return self._any(_IDENTIFIER, text)

    def acronym(self, text: str) -> Place | None:
        return self._any(_ACRONYM, text)

    def assistant(self, text: str) -> Place | None:
        return self._any(_ASSISTANT, text)

    def end_of_description(self, text: str) -> Place | None:
        """In a tool's schema, where an example would follow."""
        return self._any(_END_OF_DESCRIPTION, text)

    def plain_word(self, text: str) -> Place | None:
        return self._any(_PLAIN_WORD, text)

    def _any(self, pattern: re.Pattern[str], text: str) -> Place | None:
        found = [match.span(match.lastgroup or 0) for match in pattern.finditer(text)]
        return self._rng.choice(found) if found else None
