"""Rewrites text to one plain spelling, and maps offsets back to the original.

A card number is the same number in full-width digits, with zero-width spaces or a terminal's
colour codes inside it, or behind JSON or URL escapes. Rules know the plain spelling alone.
"""

import html
import re
import unicodedata
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

_LOOK_ALIKES = dict(
    zip(
        "аеорсухіјѕԁһӏАВЕКМНОРСТХІЈЅοινΑΒΕΖΗΙΚΜΝΟΡΤΥΧ‐‑‒–—―−⁃’‘“”",
        "aeopcyxijsdhlABEKMHOPCTXIJSoivABEZHIKMNOPTYX--------''\"\"",
        strict=True,
    )
)
_BLANK_LETTERS = "\u034f\u115f\u1160\u2800\u3164\uffa0"
_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "/": "/"}

# What follows the first character of an unusual spelling. A run of backslashes stands for one:
# tool arguments are often encoded twice.
_REST = r"""(?:
      (?P<colour> (?: (?<=\x1b) | (?<=\\) \\{0,7} (?: u001[bB] | x1[bB] | 033 | e ) )
                  (?: \[ [0-9;]{0,24} [mK] | \(B ) )
    | (?<=\\) \\{0,7} (?: u[dD][89abAB][0-9a-fA-F]{2} \\{1,8} u[dD][c-fC-F][0-9a-fA-F]{2}
                        | u[0-9a-fA-F]{4} | [nrt"/] )
    | (?<=%) (?: (?: 25 )? (?: [2-7][0-9a-fA-F] | 0[9AD] )
               | (?i: (?: [cd][0-9a-f] | e[0-9a-f] %[89ab][0-9a-f] ) %[89ab][0-9a-f] ) )
    | (?<=&) (?: \#\d{2,6} | \#[xX][0-9a-fA-F]{2,5} | commat | nbsp | quot | amp | lt | gt ) ;
    | (?<=[^\x00-\x7f]) [\u0300-\u036f]{0,4}
    | (?<=[a-zA-Z]) [\u0300-\u036f]{1,4}
)"""
# `re` skips quickly to a pattern's opening class, so letters are in it only if accents stand apart.
_FIRST = r"\\%&\x1b\x80-\u4dff\ua000-\U0010ffff"
_UNUSUAL = re.compile(f"[{_FIRST}]{_REST}", re.VERBOSE)
_UNUSUAL_OR_ACCENTED = re.compile(f"[a-zA-Z{_FIRST}]{_REST}", re.VERBOSE)
_LOOSE_ACCENT = re.compile(r"[\u0300-\u036f]")
# In a form's field, + is a space. In a credential or a mail address it may be itself.
_FORM_FIELD = re.compile(r"[?&][\w.\[\]-]{1,40}=[\w%.,'()*-]{1,60}\+[^\s&\"<>]*")
_KEEPS_PLUS = re.compile(
    r"^[^=]*(?:pass|pw|secret|token|key|sig|auth|sess)|@|%40|=.*=", re.IGNORECASE
)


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
    if "+" in text and "=" in text:
        text = _FORM_FIELD.sub(_with_spaces, text)
    if text.isascii() and not any(map(text.__contains__, "\\%&\x1b")):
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

    has_accent = not text.isascii() and _LOOSE_ACCENT.search(text)
    return PlainText((_UNUSUAL_OR_ACCENTED if has_accent else _UNUSUAL).sub(rewrite, text), edits)


def _with_spaces(field: re.Match[str]) -> str:
    return field[0] if _KEEPS_PLUS.search(field[0]) else field[0].replace("+", " ")


@lru_cache(maxsize=2**14)
def _plain_spelling(piece: str) -> str:
    return "".join(map(_fold, unicodedata.normalize("NFKC", _unescape(piece))))


def _unescape(piece: str) -> str:
    if piece[0] == "%":
        return unquote(unquote(piece))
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
