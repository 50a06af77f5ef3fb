"""Finds public figures, firms, works and places by name. That is a hint, and clears nothing."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

# A name inside a longer value, such as an address or a password, is not one.
_WORD = re.compile(r"[\w@#$]+")
_BETWEEN_WORDS = re.compile(r"[.:,]? ?|[-'’/]| & ")


def read_names(*kinds: Literal["people", "things", "places", "demonyms"]) -> list[str]:
    files = (Path(__file__).with_name(f"public_{kind}.txt") for kind in kinds)
    lines = (line for file in files for line in file.read_text("utf-8").splitlines())
    return [name for line in lines if line and line[0] != "#" for name in line.split("|")]


class PublicNames:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = {tuple(_WORD.findall(name)) for name in names}
        self._openings = {name[:length] for name in self._names for length in range(len(name))}

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        words = list(_WORD.finditer(text))
        for first in range(len(words)):
            name: tuple[str, ...] = ()
            for last in range(first, len(words)):
                start, end = words[last].span()
                if name and not _BETWEEN_WORDS.fullmatch(text, words[last - 1].end(), start):
                    break
                name += (text[start:end],)
                if name in self._names:
                    yield words[first].start(), end
                if name not in self._openings:
                    break
