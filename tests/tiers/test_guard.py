import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiers.guard import Guard


@pytest.mark.parametrize(
    ("shared", "lead_up"),
    [
        ("", "My account is "),
        ("Be brief.", " My account is "),
        ("Can you help?", " It is "),
        ("<|im_start|>user\n", "Pay account "),
        ("Be brief.\r\n", "Pay account "),
        ("请帮忙。", "我的账号是"),
        ("Be brief.", " Pay account no. "),
        ("Be brief.", " Ask Prof. "),
        ("Be brief.", " Ask J. R. "),
        ("Be brief.", " Version 2.5 of example.com has account "),
        ("Be brief.\n", "Account:\n"),
        ("Be brief.\r\n", "Account: \r\n"),
        ("Be brief.\n", "账号：\n"),
    ],
)
def test_sharing_stops_before_the_sentence_of_a_span(shared, lead_up):
    text = f"{shared}{lead_up}4471. That is all."
    assert Guard(text, 0, 320).shared_chars(text.index("4471")) == len(shared)


@pytest.mark.parametrize(("sentence_chars", "expected"), [(320, 10 + 640 - 5), (0, 900 - 5)])
def test_a_long_sentence_is_not_lost_whole(sentence_chars, expected):
    text = "Be brief.\n" + "word " * 200
    assert Guard(text, 5, sentence_chars).shared_chars(900) == expected


texts = st.lists(st.sampled_from(["word", " ", ".", "\n", ":", "Dr", "。"]), max_size=25).map(
    "".join
)


@given(texts, st.integers(0, 6), st.integers(0, 12))
def test_the_two_directions_agree_and_keep_the_margin(text, margin, sentence_chars):
    guard = Guard(text, margin, sentence_chars)
    for start in range(len(text)):
        shared = guard.shared_chars(start)
        assert start - margin - sentence_chars <= shared <= max(0, start - margin)
        for end in range(1, len(text) + 1):
            assert (end <= shared) == (guard.clear_until(end) <= start)


@given(texts, texts, texts, st.integers(0, 12))
def test_the_value_and_what_follows_it_do_not_move_the_boundary(head, one, other, sentence_chars):
    first, second = (Guard(head + value, 2, sentence_chars) for value in (f"7{one}", f"X{other}"))
    assert first.shared_chars(len(head)) == second.shared_chars(len(head))
