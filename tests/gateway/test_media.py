"""No two tenants share an entry of the engine's media caches."""

import base64
import io
import json
import re

import pytest
from PIL import Image

URL = "data:image/png;base64,AAAA"
PARTS = [
    {"type": "image_url", "image_url": {"url": URL}},
    {"type": "input_image", "image_url": URL, "uuid": None},
    {"image_url": URL},
    {"type": "audio_url", "audio_url": {"url": URL}},
    {"type": "video_url", "video_url": {"url": URL}},
    {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
    {"type": "image_embeds", "image_embeds": "AAAA"},
    {"type": "image_url", "uuid": "AAAA"},
]
PLACES = [
    ("/v1/chat/completions", lambda part: {"messages": [{"content": [part]}]}),
    ("/v1/responses", lambda part: {"input": [{"content": [part]}]}),
    ("/v1/responses", lambda part: {"input": [{"output": [part]}]}),
    ("/v1/embeddings", lambda part: {"input": [[{"content": [part]}]]}),
]


@pytest.fixture
def id_of(gateway, engine):
    async def send(key, part, place=PLACES[0]):
        path, wrap = place
        await gateway.send(key, wrap(part), path)
        return re.search(rb'"uuid":"(\w+)"', engine.received[-1].raw)[1].decode()

    return send


@pytest.mark.parametrize("place", PLACES)
async def test_every_part_gets_an_id_of_its_tenant_and_content(id_of, place):
    for part in PARTS:
        first = await id_of("key-a", part, place)
        assert first == await id_of("key-a", part, place)
        assert first != await id_of("key-b", part, place)
        assert first != await id_of("key-b", {**part, "uuid": first}, place)
        other = json.loads(json.dumps(part).replace("AAAA", "BBBB"))
        assert first != await id_of("key-a", other, place)


async def test_a_link_is_cached_only_under_an_id_that_its_caller_gives(id_of):
    part = {"type": "image_url", "image_url": {"url": "https://camera.example/now.jpg"}}
    assert await id_of("key-a", part) != await id_of("key-a", part)
    part["uuid"] = "noon"
    assert await id_of("key-a", part) == await id_of("key-a", part)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
async def test_text_and_a_tools_arguments_are_left_alone(gateway, engine, path):
    arguments = {"uuid": "42", "image_url": URL, "type": "image", "source": {"type": "url"}}
    parts = [
        {"type": "tool_use", "input": arguments},
        {"type": "text", "text": "Hi", "image_url": None},
    ]
    await gateway.send("key-a", {"messages": [{"content": parts}]}, path)
    assert engine.received[-1].body["messages"] == [{"content": parts}]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
async def test_an_anthropic_image_has_the_tenants_own_bytes_and_the_same_pixels(
    gateway, engine, path, kind
):
    file = io.BytesIO()
    Image.linear_gradient("L").convert("RGB").save(file, kind)
    image = {
        "type": "image",
        "source": {"type": "base64", "data": base64.b64encode(file.getvalue()).decode()},
    }
    parts = [image, {"type": "tool_result", "content": [image]}]

    async def arrives(key):
        await gateway.send(key, {"messages": [{"content": parts}]}, path)
        alone, result = engine.received[-1].body["messages"][0]["content"]
        assert result["content"] == [alone]
        return base64.b64decode(alone["source"]["data"], validate=True)

    first = await arrives("key-a")
    assert first == await arrives("key-a") != await arrives("key-b")
    assert Image.open(io.BytesIO(first)).tobytes() == Image.open(file).tobytes()


@pytest.mark.parametrize(
    "source", [{"type": "url", "url": "https://a.example/a.png"}, {"data": "A"}, {"data": 1}, {}]
)
async def test_an_anthropic_image_that_cannot_be_marked_is_refused(gateway, engine, source):
    sent = {"messages": [{"content": [{"type": "image", "source": source}]}]}
    reply = await gateway.send("key-a", sent, "/v1/messages")
    assert (reply.status, "base64" in reply.text, engine.received) == (400, True, [])
