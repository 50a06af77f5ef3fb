"""Runs in SGLang's environment."""

import json

import pytest
from sglang.srt.entrypoints.anthropic import protocol as anthropic
from sglang.srt.entrypoints.openai import protocol as openai

from safekv.gateway.body import confine
from safekv.gateway.routes import ROUTES
from tests.gateway.peers.withheld import undecided

TYPES = {
    "/v1/chat/completions": openai.ChatCompletionRequest,
    "/v1/completions": openai.CompletionRequest,
    "/v1/responses": openai.ResponsesRequest,
    "/v1/embeddings": openai.EmbeddingRequest,
    "/v1/messages": anthropic.AnthropicMessagesRequest,
    "/v1/messages/count_tokens": anthropic.AnthropicCountTokensRequest,
}


@pytest.mark.parametrize("path", TYPES)
def test_every_field_is_passed_or_withheld_for_a_reason(path):
    assert not undecided(path, TYPES[path])


def test_its_own_options_and_an_image_with_an_id_are_accepted():
    options = {
        "regex": "a+",
        "separate_reasoning": False,
        "stream_reasoning": False,
        "no_stop_trim": True,
    }
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    sent = {"model": "m", "messages": [{"role": "user", "content": [image]}], **options}
    request = openai.ChatCompletionRequest(**json.loads(confine(sent, ROUTES[0], "derived")[0]))
    assert {name: getattr(request, name) for name in options} == options
    assert request.cache_salt == "derived"
    assert request.messages[0].content[0].image_url.url == "data:image/png;base64,AAAA"
