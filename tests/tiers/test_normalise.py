import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiers.normalise import normalise


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("４１\u200b１\u00ad１", "4111"),
        ("٤١١١", "4111"),
        ("ex\u0430mple＠", "example@"),
        ("a%40b&#64;c", "a@b@c"),
        ("%28M%C3%BCller%2C%20%E5%BC%A0%29 a%2540b", "(Müller, 张) a@b"),
        ("?q=7+Tarn+Row&n=1+2 a+b", "?q=7 Tarn Row&n=1 2 a+b"),
        ("?to=ada+x%40b.net&sig=q7+Lm&tel=+44", "?to=ada+x@b.net&sig=q7+Lm&tel=+44"),
        ("Jose\u0301", "José"),
        (json.dumps(json.dumps('é\n"𝟜')), '""é\n"4""'),
        ("\ud800 \\ud800", "\ufffd \ufffd"),
    ],
)
def test_spellings_become_plain(written, plain):
    assert normalise(written).text == plain


NOISE = st.lists(st.sampled_from(["a", " ", "\u200b", "ﬁ", "\\n", "\\u00e9", "４", "&amp;", "中"]))


@settings(derandomize=True, deadline=None)
@given(NOISE, st.sampled_from(["@", "＠", "\\u0040", "%40"]), NOISE)
def test_offsets_lead_back_to_the_original(before, sign, after):
    head = "".join(before)
    plain = normalise(head + sign + "".join(after))
    offset = plain.text.index("@")
    assert plain.original_span(offset, offset + 1) == (len(head), len(head) + len(sign))
