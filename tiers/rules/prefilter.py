"""Finds, with RE2, the few rules that could match a text at all, and where.

Each pattern is loosened until RE2 takes it and it matches no less than before. A pattern with any
syntax that the two engines might read differently is left out, and always runs.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import re2

_COUNTED_GROUP = re.compile(r"\)\{\d\d\}")
_GAP = re.compile(r"\[\^[^\]]+\](?:[*+]|\{\d+,\})")
_MEMORY_BYTES = 64 * 2**20

_ESCAPE = r"\\[dnrt]|\\[^\w\s]"
_TOKEN = re.compile(
    rf"""(?P<lookaround> \(\?<?[=!] )
       | (?P<group> \( (?: \?: | \?P<\w+> | \?> | (?![?*]) ) ) | (?P<cased> \(\?-i: )
       | (?P<close> \) )
       | (?P<boundary> \\b )
       | (?P<repeat> [?*+] | \{{\d+(?:,\d*)?\}} ) [?+]?
       | (?P<plain> \[\^? (?: {_ESCAPE} | [^\\\[\]] )+ \] | {_ESCAPE} | [^\\\[({{$] )
    """,
    re.VERBOSE,
)


def loosen(pattern: str) -> str | None:
    """The pattern without its assertions, or None if it is not certain to be safe for RE2."""
    # The text before each open group, and whether that group is an assertion.
    outer: list[tuple[str, bool]] = []
    loose, position = "", 0
    while position < len(pattern):
        if not (token := _TOKEN.match(pattern, position)):
            return None
        position = token.end()
        if token["lookaround"] or token["group"] or token["cased"]:
            outer.append((loose, bool(token["lookaround"])))
            loose = token["cased"] or "(?:"
        elif token["close"]:
            before, is_assertion = outer.pop()
            loose = f"{before}(?:)" if is_assertion else f"{before}{loose})"
        elif token["repeat"]:
            # Counting up to a limit multiplies RE2's states, until they no longer fit its memory.
            loose += re.sub(r",([6-9]|\d\d+)\}", ",}", token["repeat"])
        else:
            loose += token["plain"] or "(?:)"
    return loose


def earliest_start(pattern: str, text: str, position: int) -> int | None:
    """The first offset from `position` on at which `pattern` could match, if there is one."""
    if not (loose := _compiled(pattern)) or not _is_read_alike(text):
        return position
    match = loose.search(text, position)
    return match.start() if match else None


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    try:
        return (loose := loosen(pattern)) and re2.compile(loose, _options())
    except re2.error:
        return None


def _group_size(loose: str) -> int:
    """How many patterns like this may share an automaton. It needs a state for each mix of their
    positions, so those that count words, or that run over almost any character, multiply it."""
    return 4 if _COUNTED_GROUP.search(loose) else 16 if _GAP.search(loose) else 64


def _options() -> Any:
    options = re2.Options()
    options.case_sensitive, options.log_errors, options.max_mem = False, False, _MEMORY_BYTES
    return options


def _is_read_alike(text: str) -> bool:
    """`regex` takes Turkish dotted and dotless letters for an i, and RE2 does not."""
    return "İ" not in text and "ı" not in text


class Prefilter:
    def __init__(self, patterns: Sequence[str | None]) -> None:
        """None stands for a rule that has no pattern, and always runs."""
        self._all = list(range(len(patterns)))
        by_size = defaultdict(list)
        for number, pattern in enumerate(patterns):
            loose = pattern and loosen(pattern)
            by_size[_group_size(loose or "")].append((number, loose))
        self._groups = [
            _Group(alike[at : at + size])
            for size, alike in by_size.items()
            for at in range(0, len(alike), size)
        ]

    def candidates(self, text: str) -> list[int]:
        """The positions, in order, of the patterns that may match."""
        if not _is_read_alike(text):
            return self._all
        encoded = text.encode()
        return sorted([number for group in self._groups for number in group.candidates(encoded)])


class _Group:
    """Numbered, loosened patterns that share one automaton."""

    def __init__(self, patterns: Sequence[tuple[int, str | None]]) -> None:
        self._set = re2.Set.SearchSet(_options())
        self._all = [number for number, _ in patterns]
        self._always: list[int] = []
        # RE2 reports a failure as "no match". This first pattern matches all, to tell them apart.
        self._set.Add("^")
        self._numbers = [-1]
        for number, loose in patterns:
            (self._numbers if self._add(loose) else self._always).append(number)
        try:
            self._set.Compile()
        except re2.error:
            self._always = self._all

    def _add(self, loose: str | None) -> bool:
        try:
            return loose is not None and self._set.Add(loose) > 0
        except re2.error:
            return False

    def candidates(self, text: bytes) -> list[int]:
        if self._always is self._all or 0 not in (found := self._set.Match(text) or ()):
            return self._all
        if len(found) == 1:
            return self._always
        return self._always + [self._numbers[one] for one in found if one]
