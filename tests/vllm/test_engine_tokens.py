"""`Engine` gets the tokens that vLLM serves, with its `/render` routes and without them."""

import httpx
import pytest

from safekv.request_log import Engine
from tests.request_log.samples import MODEL, TEMPLATE
from tests.vllm.test_prompts import CASES, ROUTES


@pytest.mark.parametrize("has_render", [True, False])
def test_the_tokens_are_as_many_as_vllm_counts(vllm_server, has_render):
    engine = Engine(vllm_server.url, model=MODEL)
    if not has_render:
        engine._missing = {f"/v1/{route}/render" for route in ROUTES.values()}
    for api, body in (case for case in CASES if "tools" not in case[1]):
        body = body | {"chat_template_kwargs": {"chat_template": TEMPLATE.read_text()}}
        sent = body | {
            "model": MODEL,
            "max_output_tokens" if api == "responses" else "max_tokens": 1,
        }
        reply = httpx.post(f"{vllm_server.url}/v1/{ROUTES[api]}", json=sent, timeout=60)
        usage, token_ids = reply.json()["usage"], engine.token_ids(body)
        counts = (usage[key] for key in usage if key.endswith(("prompt_tokens", "input_tokens")))
        assert len(token_ids) == sum(filter(None, counts))
        assert engine.text(token_ids).startswith("<|im_start|>")
    assert any("render" in route for route in engine.routes) == has_render
