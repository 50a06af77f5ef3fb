"""`safekv demote --file` names a text, whatever question follows it and on any date."""

import pytest

from safekv.openings import openings_of
from safekv.request_log import Renderer, Request
from scheduler.prompt_text import without_dates

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = """Today is {{ date }}, and this header is longer than any block of sixteen tokens.
{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"""


def chat(system, question="Hello", date="9 May 2027"):
    messages = [{"role": "system", "content": [system]}, {"role": "user", "content": [question]}]
    return Request(messages=messages, template_options={"date": date})


@pytest.mark.parametrize("is_plain", [True, False])
def test_a_short_system_prompt_is_covered_and_one_that_differs_is_not(tmp_path, is_plain):
    (template := tmp_path / "template.jinja").write_text(TEMPLATE)
    renderer = Renderer(MODEL, template)
    plain = Request(prompt="Be brief.\n", template_options={"date": "9 May 2027"})
    openings = list(openings_of([plain if is_plain else chat("Be brief.")], renderer))
    texts = tuple(without_dates(opening["text"].encode()) for opening in openings)

    def is_covered(request):
        return without_dates(renderer.render(request).text.encode()).startswith(texts)

    assert is_covered(chat("Be brief.", "Another question", "10 September 2027"))
    assert is_covered(chat("Be brief. And kind."))
    assert not is_covered(chat("Be brief, please."))
