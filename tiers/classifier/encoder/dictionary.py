"""Tells ordinary English words from names, which a multilingual tokenizer cannot.

It cuts "Mattresses" into "Matt", "ress" and "es", and a word in capitals into single letters.
"""

import re
from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from simplemma.strategies import DefaultDictionaryFactory

_WORD = re.compile(r"(?<![^\W_])[A-Za-zÀ-ÖØ-öø-ž]{3,24}(?![^\W_])")


class Entry(IntEnum):
    """How the dictionary lists a word."""

    NO_WORD = 0
    UNLISTED = 1
    COMMON = 2
    PROPER = 3
    BOTH = 4


class Dictionary:
    def __init__(self, is_one_token: Callable[[str], bool]) -> None:
        # A plain set is faster than the library's own mapping, which encodes each word.
        self._forms = frozenset(DefaultDictionaryFactory().get_dictionary("en"))
        self._is_one_token = is_one_token

    def is_common(self, word: str) -> bool:
        return word in self._forms

    def read(self, text: str) -> tuple[str, NDArray[np.int64]]:
        """The text with its words in their usual letter case, and each character's `Entry`."""
        entries = np.zeros(len(text) + 1, np.int64)

        def look_up(match: re.Match[str]) -> str:
            word = match[0]
            is_common, is_proper = word.lower() in self._forms, word.title() in self._forms
            entry = Entry(Entry.UNLISTED + is_common + 2 * is_proper)
            entries[match.start() : match.end()] = entry
            usual = self._usual_case(word, entry)
            return usual if len(usual) == len(word) else word

        return _WORD.sub(look_up, text), entries

    def _usual_case(self, word: str, entry: Entry) -> str:
        if word.islower() or self._is_one_token(word):
            return word
        if word.istitle():
            return word.lower() if entry == Entry.COMMON else word
        if not word.isupper():
            return word
        if entry == Entry.COMMON:
            return word.lower()
        # The tokenizer's own words stand in for the dictionaries of other languages.
        if entry != Entry.UNLISTED or self._is_one_token(word.title()):
            return word.title()
        return word.lower() if self._is_one_token(word.lower()) else word
