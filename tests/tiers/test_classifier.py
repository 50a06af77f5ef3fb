"""Windows and thresholds, with a scorer whose answers are known."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiers.base import Passage
from tiers.classifier.reader import Classifier
from tiers.classifier.scorer import Mark
from tiers.classifier.windows import CORE_CHARS, MARGIN_CHARS

FILLER = "so it goes on and on. " * 200
SCORES = {"Private Person": 0.9, "Maybe": 0.5, "Hardly": 0.2}


class WordScorer:
    def __init__(self, limit=10_000):
        self.limit, self.seen = limit, []

    def encode(self, text):
        return text if len(text) <= self.limit else None

    def score(self, texts, lows):
        self.seen += texts
        found = [re.finditer("|".join(map(re.escape, SCORES)), text) for text in texts]
        return [[Mark(*m.span(), SCORES[m[0]], "name") for m in row] for row in found]


def read(text, start=0, stop=None, low=0.3, scorer=None, allowed=()):
    passage = Passage(text, start, len(text) if stop is None else stop, low, allowed)
    return Classifier(scorer or WordScorer(), high=0.8).read([passage])[0]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(0, 3 * CORE_CHARS), st.floats(0, 1), st.sampled_from([300, 10_000]))
def test_a_span_is_found_at_any_place_whatever_start_and_stop_are(place, share, limit):
    text = (FILLER[:place] + " ")[1:] + "Private Person " + FILLER
    reading = read(text, int(place * share), place + 1, scorer=WordScorer(limit))
    assert reading.private.start == place


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 3 * CORE_CHARS))
def test_text_beyond_the_reach_is_never_looked_at(stop):
    whole, cut = WordScorer(), WordScorer()
    read(FILLER, stop=stop, scorer=whole)
    read(FILLER[: stop + Classifier.reach], stop=stop, scorer=cut)
    assert whole.seen == cut.seen


def test_only_windows_wholly_inside_the_promoted_prefix_are_skipped():
    def first_window(start):
        read(FILLER, start, scorer=(scorer := WordScorer()))
        return scorer.seen[0]

    edge = CORE_CHARS + MARGIN_CHARS
    assert first_window(0) == first_window(edge - 1) != first_window(edge)


def test_doubts_lie_between_the_thresholds_and_before_the_private_span():
    text = "Hardly or Maybe or Private Person or Maybe"
    assert [doubt.start for doubt in read(text).doubts] == [10]
    assert [doubt.start for doubt in read(text, low=0.1).doubts] == [0, 10]


def test_passages_in_a_batch_keep_their_own_thresholds():
    passages = [Passage("Maybe", 0, 5, 0.3), Passage("", 0, 0, 0.3), Passage("Maybe", 0, 5, 0.6)]
    readings = Classifier(WordScorer(), high=0.8).read(passages)
    assert [len(reading.doubts) for reading in readings] == [1, 0, 0]


@given(st.integers(CORE_CHARS - 40, CORE_CHARS + 10))
def test_a_span_starts_with_its_value_even_across_two_windows(place):
    text = FILLER[: place - 1] + "=k3y-of-some-length-Private Person " + FILLER
    assert read(text, stop=place + 1).private.start == place


@pytest.mark.parametrize(
    ("before", "value"),
    [("call ", "+44 20 7946 1Maybe"), ('"key": "', "abc_Maybe"), ("密码是", "x\u200bMaybe")],
)
def test_a_span_takes_in_the_head_of_its_value(before, value):
    assert read(before + value).doubts[0].start == len(before)


@given(st.integers(CORE_CHARS - 10, CORE_CHARS + 1))
def test_a_doubt_across_two_windows_is_reported_once(place):
    assert len(read(FILLER[:place] + " Maybe " + FILLER).doubts) == 1


@pytest.mark.parametrize(
    ("before", "is_allowed"),
    [
        (" at ", True),
        (", tel. ", True),
        (" (", True),
        (" ada ", False),
        (" Pat ", False),
        (" Al ", False),
    ],
)
def test_only_connecting_words_are_allowed_with_the_value_after_them(
    monkeypatch, before, is_allowed
):
    monkeypatch.setitem(SCORES, before.strip(), 0.9)
    text = f"Ask{before}"
    reading = read(text + "Private Person", allowed=((len(text), len(text) + 14),))
    assert (reading.private is None) == is_allowed


def test_only_what_lies_inside_a_spared_span_is_allowed():
    text = "Private Person and Private Person"
    assert read(text, allowed=((0, 14),)).private.start == 19
    assert read(text, allowed=((0, 7),)).private.start == 0
