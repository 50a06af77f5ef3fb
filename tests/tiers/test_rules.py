import pickle

import pytest

from tiers.rules import RuleSet
from tiers.settings import RuleSettings
from tiers.yaml_file import FileError


@pytest.fixture(scope="module")
def rules():
    return pickle.loads(pickle.dumps(RuleSet.load(RuleSettings())))


def load(folder, content):
    (folder / "rules.yaml").write_text(content)
    return RuleSet.load(RuleSettings(files=[folder / "rules.yaml"], defaults=False))


@pytest.mark.parametrize(
    ("before", "rest", "rule"),
    [
        ("Charge ", "4111 1111 1111 1111 123 today", "payment_card"),
        ("\u200bCharge ", "４１１１\u200b111111111111", "payment_card"),
        ("Pay ", "gb82-west-1234-5698-7654-32 now", "iban"),
        ('{"to": "\\n', 'ada\\u0040example.org"}', "email"),
        ("Ring ", "+44 (0)20 7946 0000 or 4111111111111111", "phone_international"),
    ],
)
def test_the_first_value_is_found_where_it_starts(rules, before, rest, rule):
    finding = rules.first_match(before + rest)
    assert (finding.start, finding.reason) == (len(before), rule)


@pytest.mark.parametrize("text", ["", "0.4111111111111111", "4111111111111112", "a password"])
def test_near_misses_pass(rules, text):
    assert rules.first_match(text) is None


def test_a_timeout_makes_the_text_private(tmp_path):
    slow = load(tmp_path, "version: 1\nrules:\n- id: slow\n  pattern: '(a|aa)+$'\n")
    finding = slow.first_match("a" * 80 + "!")
    assert (finding.start, finding.reason) == (0, "slow:timeout")


def test_the_version_follows_the_rules_and_not_their_layout(tmp_path):
    one = load(tmp_path, "version: 1\nrules: [{id: a, pattern: x}]").version
    assert load(tmp_path, "Version: 1\n\nrules:\n- id: a\n  pattern: x # same").version == one
    assert load(tmp_path, "version: 1\nrules: [{id: a, pattern: y}]").version != one


def test_a_broken_pattern_is_reported_with_its_line(tmp_path):
    with pytest.raises(FileError, match=r"rules.yaml:4: rules\[0\].pattern: not a regular"):
        load(tmp_path, "version: 1\nrules:\n- id: a\n  pattern: '('\n")
