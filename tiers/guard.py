"""How far before a private span sharing stops.

Where a span starts can depend on its value: at the digits for one account number, and at the word
"account" for another. The end of a lent prefix would then tell the two apart. So the margin is
counted from the start of the span's sentence, which only the text before it decides.
"""

from bisect import bisect_right

import regex

# A colon leads up to a value, and so may an abbreviation such as "Dr." or "no.".
_SENTENCE_END = regex.compile(
    r"""[\n.!?。！？] (?: (?<=[。！？]) | (?<=\n)(?<![:：]\s{1,4})
        | (?<=[.!?]) (?=\s) (?<!\b(?:\p{Lu}\p{L}{0,3}|\p{L}{1,2})\.) )""",
    regex.VERBOSE,
)


class Guard:
    def __init__(self, text: str, margin_chars: int, sentence_chars: int) -> None:
        """A longer sentence counts as several of `sentence_chars`. With 0, none are counted."""
        self._num_chars = len(text)
        self._margin = margin_chars
        self._longest = sentence_chars or 1
        self._starts = [0, *(match.end() for match in _SENTENCE_END.finditer(text))]

    def shared_chars(self, span_start: int) -> int:
        start = self._starts[bisect_right(self._starts, span_start) - 1]
        return max(0, span_start - (span_start - start) % self._longest - self._margin)

    def clear_until(self, end: int) -> int:
        """The inverse: `text[:end]` may be shared if no private span starts before this."""
        least = end + self._margin
        following = bisect_right(self._starts, least)
        by_length = least + (self._starts[following - 1] - least) % self._longest
        by_sentence = self._starts[following] if following < len(self._starts) else self._num_chars
        return max(least, min(by_length, by_sentence))
