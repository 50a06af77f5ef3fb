import json

import pytest

from safekv.bench.harness.detector import MODEL, chat
from safekv.request_tokens import tokenize
from tests.dashboard.traffic import messages

CHAT = messages("Be brief.", "Why?")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"model": "any", "messages": CHAT}),
        "\ufeff\r\n" + json.dumps(CHAT, indent=1).replace("\n", "\r\n"),
        json.dumps({"system": "Be brief.", "messages": CHAT[1:], "max_tokens": 1}),
    ],
)
def test_a_pasted_body_gives_the_engines_tokens(text):
    assert tokenize(MODEL, text) == chat("Be brief.", "Why?")


@pytest.mark.parametrize("text", ["Be brief.", "[Role] Be brief.", "{name} is brief."])
def test_plain_text_is_a_system_prompt(text):
    assert tokenize(MODEL, text) == chat(text, "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{'messages': []}", "not valid JSON at line 1, column 2"),
        ("{“messages”: []}", "not valid JSON"),
        ('```json\n{"messages": []}\n```', "give the body alone"),
        ("{}", "found no `messages`"),
        ('{"prompt": ""}', "no text"),
        ('{"prompt": ["a", "b"]}', "holds 2 prompts"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_body_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        tokenize(MODEL, text)


def test_a_model_whose_files_are_missing_is_named(tmp_path):
    with pytest.raises(ValueError, match=rf"cannot tokenize for {tmp_path}.*explain FILE --live"):
        tokenize(str(tmp_path), "Be brief.")
