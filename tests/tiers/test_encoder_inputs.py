"""What the default model's stages are given to read."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiers.classifier.encoder.dictionary import Dictionary, Entry
from tiers.classifier.encoder.focus import RADIUS_TOKENS, WHOLE_TOKENS, focus
from tiers.classifier.encoder.public_names import PublicNames

NAMES = PublicNames(["Hannah Arendt", "Jean-Paul Sartre", "Karl Marx", "Netflix"])
DICTIONARY = Dictionary(is_one_token={"Wool", "JSON", "wichtig"}.__contains__)
LOWERING_DICTIONARY = Dictionary(is_one_token=str.islower)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Read Hannah Arendt's essays.", ["Hannah Arendt"]),
        ("Jean-Paul Sartre on Netflix", ["Jean-Paul Sartre", "Netflix"]),
        ("Ask Hannah.", []),
        ("Ask Hannah Arendtsen.", []),
        ("Ask Karl\nMarx is away.", []),
        ("My password is Netflix2020 or ann@Netflix.com", []),
        ("", []),
    ],
)
def test_only_a_whole_listed_name_is_a_hint(text, found):
    longest = dict(sorted(((end, start) for start, end in NAMES.find(text)), reverse=True))
    assert sorted(text[start:end] for end, start in longest.items()) == found


@pytest.mark.parametrize(
    ("word", "read_as", "entry"),
    [
        ("Mattresses", "mattresses", Entry.COMMON),
        ("JOKES", "jokes", Entry.COMMON),
        ("Wool", "Wool", Entry.COMMON),
        ("BELGIUM", "Belgium", Entry.PROPER),
        ("Miller", "Miller", Entry.BOTH),
        ("MILLER", "Miller", Entry.BOTH),
        ("Vandersloot", "Vandersloot", Entry.UNLISTED),
        ("WICHTIG", "wichtig", Entry.UNLISTED),
        ("MaTTress", "MaTTress", Entry.COMMON),
        ("Mattress99", "Mattress99", Entry.NO_WORD),
    ],
)
def test_a_word_is_read_in_its_usual_letter_case(word, read_as, entry):
    text, entries = DICTIONARY.read(f"({word})")
    assert text == f"({read_as})"
    assert set(entries[1 : len(word) + 1]) == {entry}


@given(st.text("AaİıIßẞŉǅſé_1 ") | st.text())
def test_recasing_moves_no_character(text):
    for dictionary in (DICTIONARY, LOWERING_DICTIONARY):
        assert len(dictionary.read(text)[0]) == len(text)


@given(st.data(), st.integers(3, 320))
def test_focus_keeps_every_suspect_with_its_neighbours(data, length):
    suspects = data.draw(st.sets(st.integers(1, length - 2), max_size=4))
    kept = focus(np.isin(np.arange(length), list(suspects)))
    near = {n for n in range(length) if any(abs(n - s) <= RADIUS_TOKENS for s in suspects)}
    if suspects:
        near |= set(range(length)) if length <= WHOLE_TOKENS else {0, length - 1}
    assert set(np.flatnonzero(kept)) == near
