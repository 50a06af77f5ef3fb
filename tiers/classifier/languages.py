"""Finds text in a language that the model was not trained for. Its silence there clears nothing."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import regex

TRAINED = frozenset({"en", "de", "fr", "it", "es", "zh"})
UNTRAINED_LABEL = "untrained_language"
LEAST_WORDS = 4
LEAST_LEAD = 14.0
"""In log-odds, of the likeliest language over every trained one."""

# Greek letters stand alone in formulas, so it takes a word of them.
_OTHER = r"[\p{L}--[\p{Latin}\p{Han}\p{Common}]]"
_OTHER_SCRIPT = regex.compile(
    rf"(?:{_OTHER}(?<!\p{{Greek}}).{{0,2}}?{_OTHER}|\p{{Greek}}(?:\p{{L}}?\p{{Greek}}){{2}})"
    rf"(?:.{{0,24}}?{_OTHER})*",
    regex.V1 | regex.DOTALL,
)
_PHRASE = regex.compile(
    rf"(?<![\w./-])\p{{Latin}}++(?:[,'-]? ?\p{{Latin}}++){{{LEAST_WORDS - 1},}}(?![\w/])"
)
_WORD = regex.compile(r"\p{Latin}+")
# Those of py3langid's Latin-script languages that are no close kin of a trained one, or are too
# widely written to leave out. Its smaller ones, such as Latin and Occitan, claim technical text.
_UNTRAINED = frozenset(
    "af az bs ca cs cy da et eu fi ga hr hu id is lt lv ms mt nl no pl pt ro sk sl sq sv sw tl tr "  # noqa: SIM905
    "uz vi zu".split()
)


def untrained_spans(text: str, is_english: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
    if not text.isascii():
        yield from (match.span() for match in _OTHER_SCRIPT.finditer(text))
    for phrase in _PHRASE.finditer(text):
        # Names say nothing of the language around them.
        first, *rest = _WORD.findall(phrase[0])
        words = [first.lower(), *filter(str.islower, rest)]
        unknown = sum(not is_english(word) for word in words)
        if unknown >= max(2, len(words) / 4) and _is_untrained(" ".join(words)):
            yield phrase.span()


def _is_untrained(words: str) -> bool:
    ranking = _identifier().rank(words)
    best_trained = next(odds for language, odds in ranking if language in TRAINED)
    return bool(ranking[0][1] - best_trained >= LEAST_LEAD)


@cache
def _identifier() -> Any:
    """Loaded on first use, which English text never comes to."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    identifier.set_languages(sorted(TRAINED | _UNTRAINED))
    return identifier
