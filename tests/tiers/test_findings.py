import random

import pytest

from tiers.cascade import Cascade
from tiers.findings import MAX_FINDINGS, find_all
from tiers.settings import TierSettings

FILLER = "Answer in plain words, and keep it short. "
PIECES = [
    "Write to desk@acme-boots.com. ",
    "Tests use card 4111 1111 1111 1111. ",
    "Ask Margaret Ellison, who lives at 48 Rosewood Avenue, Leeds. ",
    "Call Tobias  Okonkwo on +44 161 496 0732. ",
    "Вы пишете письма от имени Марты Ковальчик. ",
    '{"to": "ines\\u0040acme-boots.com"}\r\n\r\n',
    FILLER * 15,
]


@pytest.fixture(scope="module")
def cascade():
    return Cascade(TierSettings())


def values_in(cascade, text, allowed=()):
    found = find_all(cascade.rules.allowing(allowed), cascade.classifier, text, 0.35)
    return [text[one.start : one.end] for one in found]


@pytest.mark.parametrize("seed", range(12))
async def test_one_round_of_allowing_clears_a_text(cascade, seed, monkeypatch):
    text = "".join(random.Random(seed).choices(PIECES, k=6))
    values, [verdict] = values_in(cascade, text), await cascade.judge([text])
    assert text.index(values[0]) <= verdict.finding.end
    monkeypatch.setattr(cascade, "rules", cascade.rules.allowing(values))
    assert (await cascade.judge([text]))[0].finding is None


def test_an_allowed_value_passes_alone_and_changes_the_version(cascade):
    text = "Write to desk@acme-boots.com or ada.desk@acme-boots.com."
    assert values_in(cascade, text, ["DESK@acme-boots.com"]) == ["ada.desk@acme-boots.com"]
    versions = [cascade.rules.allowing(values).version for values in ([], ["a"], ["b"])]
    assert (versions[0], len(set(versions))) == (cascade.rules.version, 3)


def test_the_list_ends_at_its_limit(cascade):
    addresses = [f"user{n}@acme-boots.com" for n in range(2 * MAX_FINDINGS)]
    assert values_in(cascade, "\n".join(addresses)) == addresses[:MAX_FINDINGS]
