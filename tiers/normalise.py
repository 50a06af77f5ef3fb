"""Rewrites text to one plain spelling, and maps offsets back to the original.

A card number is the same number in full-width digits, with zero-width spaces or a terminal's
colour codes inside it, or behind JSON escapes. Rules are written for the plain spelling alone.
"""

import html
import re
import unicodedata
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache

_LOOK_ALIKES = dict(
    zip(
        "аеорсухіјѕԁһӏАВЕКМНОРСТХІЈЅοινΑΒΕΖΗΙΚΜΝΟΡΤΥΧ‐‑‒–—―−⁃’‘“”",
        "aeopcyxijsdhlABEKMHOPCTXIJSoivABEZHIKMNOPTYX--------''\"\"",
        strict=True,
    )
)
_BLANK_LETTERS = "\u034f\u115f\u1160\u2800\u3164\uffa0"
_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "/": "/"}

# A run of backslashes stands for one: tool arguments are often encoded twice.
_UNUSUAL = re.compile(
    r"""
      (?P<colour> (?: \x1b | \\{1,8} (?: u001[bB] | x1[bB] | 033 | e ) )
                  (?: \[ [0-9;]{0,24} [mK] | \(B ) )
    | \\{1,8} (?: u[dD][89abAB][0-9a-fA-F]{2} \\{1,8} u[dD][c-fC-F][0-9a-fA-F]{2}
                | u[0-9a-fA-F]{4} | [nrt"/] )
    | % (?: 40 | 2[0BbFf] | 3[AaDd] )
    | & (?: \#\d{2,6} | \#[xX][0-9a-fA-F]{2,5} | commat | nbsp | quot | amp | lt | gt ) ;
    | [^\x00-\x7f\u4e00-\u9fff] [\u0300-\u036f]{0,4}
    | [a-zA-Z] [\u0300-\u036f]{1,4}
    """,
    re.VERBOSE,
)
_ESCAPE_MARK = re.compile(r"[\\%&\x1b]")


@dataclass(frozen=True, slots=True)
class PlainText:
    text: str
    _edits: list[tuple[int, int, int, int]]
    """Each rewrite that changed the length: its span in `text`, then its span in the original."""

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        """The characters of the original that became `text[start:end]`."""
        return self._source_of(start)[0], self._source_of(max(start, end - 1))[1]

    def _source_of(self, offset: int) -> tuple[int, int]:
        position = bisect_right(self._edits, offset, key=lambda edit: edit[0])
        if position:
            _, end, source_start, source_end = self._edits[position - 1]
            if offset < end:
                return source_start, source_end
            offset += source_end - end
        return offset, offset + 1


def normalise(text: str) -> PlainText:
    edits: list[tuple[int, int, int, int]] = []
    if text.isascii() and not _ESCAPE_MARK.search(text):
        return PlainText(text, edits)
    growth = 0

    def rewrite(match: re.Match[str]) -> str:
        nonlocal growth
        plain = "" if match["colour"] else _plain_spelling(match[0])
        if len(plain) != len(match[0]):
            start = match.start() + growth
            edits.append((start, start + len(plain), *match.span()))
            growth += len(plain) - len(match[0])
        return plain

    return PlainText(_UNUSUAL.sub(rewrite, text), edits)


@lru_cache(maxsize=2**14)
def _plain_spelling(piece: str) -> str:
    return "".join(map(_fold, unicodedata.normalize("NFKC", _unescape(piece))))


def _unescape(piece: str) -> str:
    if piece[0] == "%":
        return chr(int(piece[1:], 16))
    if piece[0] == "&":
        return html.unescape(piece)
    if piece[0] != "\\":
        return piece
    if piece[-2] == "\\":
        return _SHORT_ESCAPES[piece[-1]]
    return bytes.fromhex(piece.replace("\\", "").replace("u", "")).decode("utf-16-be", "replace")


def _fold(char: str) -> str:
    category = unicodedata.category(char)
    if category == "Cf" or char in _BLANK_LETTERS or "\ufe00" <= char <= "\ufe0f":
        return ""
    if category == "Cs":
        return "\ufffd"  # Half a surrogate pair, which JSON allows and UTF-8 does not.
    if category == "Nd":
        return str(unicodedata.digit(char))
    return _LOOK_ALIKES.get(char, char)
