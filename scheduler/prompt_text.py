"""A prompt's text with its dates blanked, by which a demotion knows it from day to day.

Many chat templates print today's date before the system prompt. A date's length in tokens varies,
so all tokens after it move, and only the text stays the same.
"""

import re

from serving_hooks.blocks import unpack_tokens
from serving_hooks.vocabulary import Vocabulary

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*|星期.{3})"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"""(?:{_WEEKDAY},?\ )?
    (?: 20\d\d (?:[-/.]|年) \d\d? (?:[-/.]|月) \d\d? (?:日)?
      | (?: \d\d?[-/.]\d\d?[-/.] | {_DAY}\ {_MONTH},?\  | {_MONTH}\ +{_DAY},?\  ) 20\d\d )
    (?:[\ T]\d\d:\d\d(?::\d\d)?)? (?:\ {_WEEKDAY})?""".encode(),
    re.VERBOSE,
)
_YEAR = re.compile(rb"20\d\d")
_MOST_BYTES_BESIDE_YEAR = 40


def text_of(tokens: bytes, vocabulary: Vocabulary | None) -> bytes:
    """Empty if the vocabulary is not known."""
    if vocabulary is None:
        return b""
    pieces, size = vocabulary.pieces, len(vocabulary.pieces)
    return without_dates(b"".join([pieces[t] for t in unpack_tokens(tokens) if t < size]))


def without_dates(text: bytes) -> bytes:
    # Looking only around each year is many times faster than one search of the whole text.
    parts, done = [], 0
    for year in _YEAR.finditer(text):
        start = max(done, year.start() - _MOST_BYTES_BESIDE_YEAR)
        date = _DATE.search(text, start, year.end() + _MOST_BYTES_BESIDE_YEAR)
        if date and date.start() <= year.start():
            parts.append(text[done : date.start()])
            done = date.end()
    return b"\0".join([*parts, text[done:]])
