"""A router sees one key for each conversation, which no other tenant can produce."""

import pytest

ROUTER_HEADERS = (
    "X-Session-ID",
    "X-SMG-Routing-Key",
    "x-aibrix-session-key",
    "X-Dynamo-Session-ID",
)
SYSTEM = {"role": "system", "content": "Be brief."}


@pytest.fixture
def key_of(gateway, engine):
    async def send(key, *args, **kwargs):
        assert (await gateway.send(key, *args, **kwargs)).status == 200
        headers = engine.received[-1].headers
        assert len({tuple(headers.getall(name)) for name in ROUTER_HEADERS}) == 1
        assert "X-SMG-Target-Worker" not in headers
        return headers["X-Session-ID"]

    return send


def chat(*contents):
    return {"messages": [SYSTEM, *({"role": "user", "content": one} for one in contents)]}


async def test_a_conversation_keeps_its_key_as_it_grows(key_of):
    marked = [{"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}]
    first = await key_of("key-a", chat(marked))
    assert first == await key_of("key-a", chat("Hello", "And then?"))
    assert first != await key_of("key-a", chat("Good day"))
    assert first != await key_of("key-b", chat("Hello"))


async def test_a_completion_keeps_its_key_as_it_grows(key_of):
    keys = [
        await key_of("key-a", {"prompt": prompt}, "/v1/completions")
        for prompt in ("a" * 2000, "a" * 3000, "b" * 2000, [1, 2], [1, 3])
    ]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


async def test_a_caller_names_only_its_own_sessions(key_of):
    first = await key_of("key-a", chat("Hello"), headers=[("X-Session-ID", "mine")])
    for field in ("session_id", "prompt_cache_key"):
        assert first == await key_of("key-a", {**chat("Good day"), field: "mine"})
    for name in ("mine", first):
        headers = [(one, name) for one in (*ROUTER_HEADERS, "X-SMG-Target-Worker")]
        assert first != await key_of("key-b", chat("Hello"), headers=headers)


async def test_a_stored_response_is_asked_for_where_it_was_made(key_of, engine):
    first = await key_of("key-a", {"input": "Hello"}, "/v1/responses")
    stored = engine.received[-1].body["request_id"]
    assert first == await key_of("key-a", b"", f"/v1/responses/{stored}", "GET")
    follow_up = {"input": "And then?", "previous_response_id": stored, "store": False}
    assert first == await key_of("key-a", follow_up, "/v1/responses")
    assert first != await key_of("key-a", {"input": "Hello", "store": False}, "/v1/responses")
