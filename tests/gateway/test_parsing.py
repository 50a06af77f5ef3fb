"""The limits count values and not text, and a repaired body reads as Python would read it."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safekv.gateway import parsing
from safekv.gateway.refusal import Refusal

texts = st.text('"\\,[{:.e1 é')
values = st.recursive(
    st.integers(-(10**17), 10**17) | st.just(0.5) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
)


def count(value):
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(count, value.values()))
    if isinstance(value, list):
        return 1 + sum(map(count, value))
    return not isinstance(value, int)


@given(values)
def test_the_limit_on_values_is_exact(value):
    body = {"prompt": value, "stop": "1" * 1000}
    raw = json.dumps(body).encode()
    with mock.patch.object(parsing, "MAX_VALUES", count(body)):
        assert parsing.parse(raw, 64) == body
    with mock.patch.object(parsing, "MAX_VALUES", count(body) - 1):  # noqa: SIM117
        with pytest.raises(Refusal, match="values other than"):
            parsing.parse(raw, 64)


def test_a_prompt_of_a_million_token_ids_passes():
    assert len(parsing.parse(b'{"prompt": [' + b"12345," * 2**20 + b"0]}", 64)["prompt"]) > 2**20


@given(st.lists(st.sampled_from([r"\ud83d", r"\uDE00", r"\\", r"\"", "ud83d", "ude00", r"\u00e9"])))
def test_only_half_a_pair_is_replaced(pieces):
    raw = '{"prompt": "' + "".join(pieces) + '"}'
    text = json.loads(raw)["prompt"].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert parsing.parse(raw.encode(), 64) == {"prompt": text}
