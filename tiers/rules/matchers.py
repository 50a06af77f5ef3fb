"""The two ways in which a rule finds values in normalised text."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import ahocorasick
import regex

from tiers.normalise import normalise
from tiers.rules.checks import find_check
from tiers.rules.prefilter import earliest_start

Span = tuple[int, int]
_LONGEST_OVERLAP = 200
_MOST_JUMPS = 24
"""RE2 finds the next place where a match could start far faster than `regex`, but each jump may
cost a pass over the text."""
_FIRST_UNSPACED_LETTER = "\u0e00"
"""From Thai on come the scripts that put no spaces between words."""


@dataclass(frozen=True)
class Pattern:
    compiled: "regex.Pattern[str]"
    check: str | None = None

    def spans(self, text: str, seconds: float) -> Iterator[Span]:
        """In order. Raises TimeoutError once it has taken `seconds` of CPU time."""
        deadline = time.thread_time() + seconds
        position = jumps = 0
        while position <= len(text):
            if (seconds_left := deadline - time.thread_time()) <= 0:
                raise TimeoutError
            if (jumps := jumps + 1) > _MOST_JUMPS:
                if not (match := self.compiled.search(text, position, timeout=seconds_left)):
                    return
            elif (start := earliest_start(self.compiled.pattern, text, position)) is None:
                return
            elif not (match := self.compiled.match(text, start, timeout=seconds_left)):
                position = start + 1
                continue
            group = "value" if match.groupdict().get("value") else 0
            position = max(match.end(), match.start() + 1)
            if self.check is None or find_check(self.check)(match[group]):
                yield match.span(group)
            else:
                # A match that fails its check may hide the start of one that passes.
                position = max(match.start() + 1, match.end() - _LONGEST_OVERLAP)


@dataclass(frozen=True)
class Keywords:
    lines: str
    """One string pickles at once, where an automaton of 100,000 words takes tens of megabytes."""

    @classmethod
    def of(cls, words: Iterable[str]) -> Self:
        lines = normalise("\0".join(words)).text.split("\0")
        spellings = (one for line in lines for one in (" ".join(line.split()), line.strip()))
        return cls("\n".join(sorted(set(map(_fold, spellings)) - {""})))

    def spans(self, text: str, seconds: float) -> Iterator[Span]:
        """In order. Whole words only, in any letter case."""
        if self.lines:
            found = self._automaton.iter(_fold(text))
            spans = ((last + 1 - length, last + 1) for last, length in found)
            yield from sorted(s for s in spans if not any(splits_word(text, at) for at in s))

    @cached_property
    def _automaton(self) -> Any:
        automaton = ahocorasick.Automaton(ahocorasick.STORE_LENGTH)
        for word in self.lines.split("\n"):
            automaton.add_word(word)
        automaton.make_automaton()
        return automaton

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.lines,)


def _fold(text: str) -> str:
    """Keeps the length: İ is the one letter whose lower case is longer."""
    return text.replace("İ", "i").lower().replace("ς", "σ").replace("\n", " ").replace("\t", " ")


def splits_word(text: str, offset: int) -> bool:
    pair = text[offset - 1 : offset + 1] if offset else ""
    return len(pair) == 2 and pair.isalnum() and max(pair) < _FIRST_UNSPACED_LETTER
