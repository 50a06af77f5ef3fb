"""Runs in vLLM's environment."""

import base64
import copy
import io
import json

import pytest
from PIL import Image
from vllm.entrypoints.anthropic import protocol as anthropic
from vllm.entrypoints.anthropic.serving import AnthropicServingMessages
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.utils import construct_input_messages
from vllm.entrypoints.pooling.embed import protocol as embed
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.media import MediaConnector

from safekv.gateway.body import confine
from safekv.gateway.routes import ROUTES
from tests.gateway.peers.withheld import undecided

TYPES = [
    ("/v1/chat/completions", ChatCompletionRequest),
    ("/v1/completions", CompletionRequest),
    ("/v1/responses", ResponsesRequest),
    ("/v1/embeddings", embed.EmbeddingCompletionRequest),
    ("/v1/embeddings", embed.EmbeddingChatRequest),
    ("/v1/messages", anthropic.AnthropicMessagesRequest),
    ("/v1/messages/count_tokens", anthropic.AnthropicCountTokensRequest),
]
Image.linear_gradient("L").convert("RGB").save(_file := io.BytesIO(), "png")
DATA = base64.b64encode(_file.getvalue()).decode()
URL = f"data:image/png;base64,{DATA}"
OPENAI = {"type": "image_url", "image_url": {"url": URL}}
RESPONSES = {"type": "input_image", "image_url": URL, "detail": "auto"}
ANTHROPIC = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}


def user(part):
    return [{"role": "user", "content": [part]}]


def from_chat(body):
    return ChatCompletionRequest(**body).messages


def from_embeddings(body):
    return embed.EmbeddingChatRequest(**body).messages


def from_responses(body):
    return construct_input_messages(request_input=ResponsesRequest(**body).input)


def from_messages(body):
    request = anthropic.AnthropicMessagesRequest(**body, max_tokens=1)
    return AnthropicServingMessages.to_chat_completion_request(request).messages


def cache_key(messages):
    """What vLLM's media caches would file the one image under."""
    (part,) = (
        part
        for turn in messages
        if not isinstance(turn["content"] or "", str)
        for part in turn["content"]
    )
    if part.get("uuid"):
        return part["uuid"]
    url = part["image_url"]
    image = MediaConnector().fetch_image(url["url"] if isinstance(url, dict) else url)
    return MultiModalHasher.hash_kwargs("sha256", image=image)


@pytest.mark.parametrize(("path", "request_type"), TYPES)
def test_every_field_is_passed_or_withheld_for_a_reason(path, request_type):
    assert not undecided(path, request_type)


@pytest.mark.parametrize(
    ("path", "read", "sent"),
    [
        ("/v1/chat/completions", from_chat, {"messages": user(OPENAI)}),
        ("/v1/embeddings", from_embeddings, {"messages": user(OPENAI)}),
        ("/v1/responses", from_responses, {"input": user(RESPONSES)}),
        ("/v1/responses", from_responses, {"input": [{"type": "message", **user(RESPONSES)[0]}]}),
        (
            "/v1/responses",
            from_responses,
            {"input": [{"type": "function_call_output", "call_id": "1", "output": [RESPONSES]}]},
        ),
        ("/v1/messages", from_messages, {"messages": user(ANTHROPIC)}),
        (
            "/v1/messages",
            from_messages,
            {"messages": user({"type": "tool_result", "tool_use_id": "1", "content": [ANTHROPIC]})},
        ),
    ],
)
def test_one_image_has_a_cache_key_for_each_salt(path, read, sent):
    (route,) = (route for route in ROUTES if route.path == path)

    def key_under(salt):
        confined, _ = confine({"model": "m", **copy.deepcopy(sent)}, route, salt)
        return cache_key(read(json.loads(confined)))

    assert key_under("first") == key_under("first") != key_under("second")
