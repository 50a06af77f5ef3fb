"""The prefilter may name a rule that does not match, and must never omit one that does."""

import pytest
import regex
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from configs.yaml_file import YamlFile
from tiers.rules.prefilter import Prefilter, loosen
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
    assume(regex.search(pattern, text, regex.IGNORECASE))
    assert Prefilter([pattern]).candidates(text) == [0]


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
