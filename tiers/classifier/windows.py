"""Cuts text into the overlapping windows that Tier 2 reads.

A window judges its core and sees a margin on both sides, so that a value at the core's edge is read
whole. Cores stand at multiples of `CORE_CHARS`: no text, before or after, can move them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

CORE_CHARS = 640
MARGIN_CHARS = 72
REACH_CHARS = CORE_CHARS + 2 * MARGIN_CHARS
"""The most characters after an offset that can decide whether a span starts before it."""
_LEAST_CHARS = 400
_LONGEST_WORD = 24


@dataclass(frozen=True, slots=True)
class Window:
    text: str
    offset: int
    """Where `text` starts in the whole."""
    core: range
    """A span belongs to this window if it reaches into this. Counted within `text`."""

    def halves(self) -> tuple["Window", "Window"]:
        """For text so dense in tokens that the model cannot take it at once."""
        start, stop = self.core.start, self.core.stop
        middle = (start + stop) // 2
        margin = min(MARGIN_CHARS, len(self.core) // 4)
        return (
            _around(self.text, range(start, middle), margin, self.offset),
            _around(self.text, range(middle, stop), margin, self.offset),
        )


def windows(text: str, start: int, stop: int) -> Iterator[Window]:
    """The windows whose cores cover `text[start:stop]`."""
    for core_start in range(start - start % CORE_CHARS, min(stop, len(text)), CORE_CHARS):
        core = range(core_start, min(core_start + CORE_CHARS, len(text)))
        # The last core may be a few words, which mean little without what led up to them.
        yield _around(text, core, max(MARGIN_CHARS, _LEAST_CHARS - len(core)), 0)


def _around(text: str, core: range, margin: int, offset: int) -> Window:
    left, right = max(0, core.start - margin), min(len(text), core.stop + margin)
    # Half a word looks like a rare name, so the margins give up their outermost one.
    slack = min(_LONGEST_WORD, margin)
    if left > 0:
        left = max(left, text.find(" ", left, left + slack) + 1)
    if right == core.stop + margin and (space := text.rfind(" ", right - slack, right)) >= 0:
        right = space
    return Window(text[left:right], offset + left, range(core.start - left, core.stop - left))
