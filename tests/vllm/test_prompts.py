"""The reader of requests makes the tokens that vLLM's server makes."""

import httpx
import pytest

from safekv.request_log import Renderer, read_requests
from tests.request_log.samples import MODEL, TEMPLATE, conversation, write

ROUTES = {"chat": "chat/completions", "anthropic": "messages", "responses": "responses"}
PARTS = [{"type": "text", "text": text} for text in ("One. ", "", "Two.")]
HELLO = {"role": "user", "content": "Héllo"}
CASES = [
    *conversation(system="S", tool="T", question="Q", thought="H", result="R").items(),
    ("chat", {"messages": [{"role": "system", "content": PARTS}, HELLO]}),
    ("chat", {"messages": [HELLO, {"role": "developer", "content": "D"}, HELLO]}),
    ("chat", {"messages": [HELLO], "reasoning_effort": "none"}),
    ("chat", {"messages": [HELLO], "add_generation_prompt": False}),
    ("anthropic", {"system": PARTS, "messages": [{"role": "user", "content": PARTS}]}),
    ("anthropic", {"system": "S", "messages": [HELLO, {"role": "system", "content": "L"}, HELLO]}),
    ("responses", {"input": "Héllo"}),
    ("responses", {"input": [{"role": "developer", "content": "D"}, HELLO], "instructions": "S"}),
]
PRINTS_PARTS = """{% for message in messages %}[{{ message.role }}]
{%- if message.content is string %}{{ message.content }}
{%- else %}{% for part in message.content %}<{{ part.text }}>{% endfor %}{% endif %}{% endfor %}"""


@pytest.fixture(scope="module", params=["own", "tools", "parts"])
def renderer(request, tmp_path_factory):
    parts = write(tmp_path_factory.mktemp("template"), "parts.jinja", PRINTS_PARTS)
    return Renderer(MODEL, {"own": None, "tools": TEMPLATE, "parts": parts}[request.param])


def test_the_tokens_are_the_servers(vllm_server, renderer, tmp_path):
    # Only a chat can name a template from which the server also learns the form of `content`.
    takes_parts = renderer.tokenizer.chat_template == PRINTS_PARTS
    for api, body in (case for case in CASES if case[0] == "chat" or not takes_parts):
        (request,) = read_requests(write(tmp_path, "request.json", [body]))
        template = {"chat_template": renderer.tokenizer.chat_template}
        sent = body | {"model": MODEL, "max_tokens": 1}
        sent |= template if api == "chat" else {"chat_template_kwargs": template}
        if "tools" in body:
            sent["tool_choice"] = {"type": "none"} if api == "anthropic" else "none"
        reply = httpx.post(f"{vllm_server.url}/v1/{ROUTES[api]}/render", json=sent, timeout=60)
        assert reply.status_code == 200, reply.text
        token_ids = reply.json()["token_ids"]
        assert renderer.render(request).text == renderer.tokenizer.decode(token_ids), body
        assert renderer.token_ids(request) == token_ids
