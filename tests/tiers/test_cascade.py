"""The default rules and the default model together."""

import pytest

from tiers.cascade import Cascade
from tiers.settings import TierSettings

SYSTEM = "<|im_start|>system\nYou answer questions about cooking. Be brief.<|im_end|>\n"
LONG = "Let the dough rest in a warm place until it has doubled. " * 60


@pytest.fixture(scope="module")
def cascade():
    return Cascade(TierSettings())


@pytest.mark.parametrize(
    ("clean", "rest", "tier"),
    [
        (SYSTEM + "<|im_start|>user\nPut it on ", "4111 1111 1111 1111.", 1),
        (LONG + "My tenant ", "Margaret Ellison has not paid. Write to me@ellison.net", 2),
    ],
    ids=["card", "late name"],
)
async def test_sharing_stops_at_the_first_private_value(cascade, clean, rest, tier):
    (verdict,) = await cascade.judge([clean + rest])
    assert (verdict.finding.start, verdict.finding.tier) == (len(clean), tier)


async def test_clean_text_is_shareable(cascade):
    verdicts = await cascade.judge(["", SYSTEM, SYSTEM + LONG])
    assert [verdict.finding for verdict in verdicts] == [None] * 3


@pytest.mark.parametrize("filler", ["!?" * 700, "水" * 1400], ids=["punctuation", "characters"])
async def test_text_dense_in_tokens_is_read_to_its_end(cascade, filler):
    noise = filler + " That was only noise, and here is the real question for you."
    (verdict,) = await cascade.judge([noise + " My name is Margaret Ellison."])
    assert verdict.finding.start <= len(noise) + len(" My name is ")
