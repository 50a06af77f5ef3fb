"""The prefilter may name a rule that does not match, and must never omit one that does."""

import pytest
import regex
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from configs.yaml_file import YamlFile
from tiers.rules.matchers import Pattern
from tiers.rules.prefilter import Prefilter, earliest_start, loosen
from tiers.rules.rule_file import RuleFile
from tiers.rules.rule_set import SHIPPED

FILES = [YamlFile.read(path).validate(RuleFile) for path in SHIPPED]
ENTRIES = [entry for file in FILES for entry in file.rules + file.allow]

ATOMS = st.sampled_from(
    [*"aKiéß1 .^$", r"\d", r"\b", r"\w", r"\s", "[^a]", "[a-k]", r"\.", "a{,2}"]
)
GROUPS = ["({})", "(?:{})*", "(?!{})", "(?<={})", "(?>{})", "(?-i:{})", "(?:{}){{1,2}}+", "{}|a"]
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds(str.format, st.sampled_from(GROUPS), inner) | st.builds(str.__add__, inner, inner)
    ),
    max_leaves=6,
)


@settings(max_examples=500)
@given(PATTERNS, st.text("aAkKiIİıéÉßẞ1 .\n中", max_size=6))
def test_no_matching_pattern_is_omitted(pattern, text):
    assume(match := regex.search(pattern, text, regex.IGNORECASE))
    assert Prefilter([pattern]).candidates(text) == [0]
    assert earliest_start(pattern, text, 0) <= match.start()
    assert earliest_start(pattern, text, match.start()) == match.start()


@pytest.mark.parametrize("num_decoys", [0, 5, 50])
def test_jumping_ahead_finds_what_a_plain_search_does(num_decoys):
    compiled, text = regex.compile("(?<![a-z])k[0-9]"), ("é中 ak1 " * num_decoys + "🙂 k2 ") * 3
    expected = [match.span() for match in compiled.finditer(text)]
    assert list(Pattern(compiled).spans(text, 10)) == expected
    assert len(expected) == 3


def test_every_shipped_rule_is_skipped_on_prose_and_run_on_its_examples():
    prefilter = Prefilter([entry.pattern for entry in ENTRIES])
    assert prefilter.candidates("Nothing to see here.") == []
    for number, entry in enumerate(ENTRIES):
        assert entry.hits and entry.misses
        assert all(number in prefilter.candidates(hit) for hit in entry.hits), entry.id


@pytest.mark.parametrize("pattern", [r"\w+", "a$", "(?x)a b", r"(a)\1", "a{e<=1}", "[[:alpha:]]"])
def test_doubtful_syntax_always_runs(pattern):
    assert loosen(pattern) is None
    assert Prefilter([pattern, "zebra"]).candidates("-") == [0]
