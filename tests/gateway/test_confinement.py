"""What a caller sends cannot name another tenant's state."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safekv.gateway import body
from safekv.gateway.app import create_app
from safekv.gateway.keys import hash_key
from safekv.gateway.parsing import parse
from safekv.gateway.refusal import Refusal
from safekv.gateway.routes import ROUTES
from safekv.gateway.settings import GatewaySettings
from serving_hooks.scope import Policy, Scope

PROMPT_PATHS = [route.path for route in ROUTES if route.fields]


@pytest.mark.parametrize("path", PROMPT_PATHS)
async def test_a_supplied_salt_never_reaches_the_engine(gateway, engine, path):
    theirs = await gateway.salt_of("key-a", path=path)
    own = await gateway.salt_of("key-b", path=path)
    assert theirs == await gateway.salt_of("key-a", path=path) != own

    sent = (
        '{"cache_salt": "S", "model": "m", "extra_key": "S", "nvext": {"cache_salt": "S"},'
        ' "cache\\u005fsalt": "S", "Cache_Salt": "S", "vllm_xargs": {"a": "S"}, "priority": -1,'
        ' "kv_transfer_params": {"a": "S"}, "request_id": "S", "session_id": "S",'
        ' "cache_salt": "S"}'
    ).replace('"S"', f'"{theirs}"')
    names = ["X-Cache-Salt", "X-Request-Id", "X-Session-ID", "Cookie", *["X-SafeKV-Tenant"] * 2]
    headers = [(name, theirs) for name in names]
    reply = await gateway.send("key-b", sent, f"{path}?cache_salt={theirs}", headers=headers)

    received = engine.received[-1]
    assert received.body.keys() - {"request_id"} == {"cache_salt", "model"}
    assert received.body["cache_salt"] == own
    assert theirs not in f"{received.path} {received.headers} {received.raw}"
    assert "extra_key" in reply.headers["X-SafeKV-Dropped"]


async def test_the_salt_carries_the_policy_and_the_account(start_gateway):
    gateway = await start_gateway([{"name": "a", "policy": "Declared"}])
    scope = Scope.from_salt(await gateway.salt_of("key-a"))
    assert scope == Scope(Policy.DECLARED, gateway.settings.pseudonym_of("a"))


async def test_a_group_is_one_scope_that_its_namesake_is_not_in(start_gateway):
    members = [{"name": name, "group": "bank"} for name in "ab"]
    gateway = await start_gateway([*members, "bank"])
    assert await gateway.salt_of("key-a") == await gateway.salt_of("key-b")
    assert await gateway.salt_of("key-a") != await gateway.salt_of("key-bank")


async def test_two_keys_on_two_replicas_get_one_salt(start_gateway):
    tenants = [{"name": "a", "key_hashes": [hash_key("old"), hash_key("new")]}]
    first, second = await start_gateway(tenants), await start_gateway(tenants)
    as_anthropic_sends_it = [("X-Api-Key", "new")]
    assert await first.salt_of("old") == await second.salt_of(None, headers=as_anthropic_sends_it)


@pytest.mark.parametrize("key", [None, "wrong", hash_key("key-a"), "kéy"])
async def test_a_caller_without_a_valid_key_is_refused(gateway, engine, key):
    assert (await gateway.send(key)).status == 401
    assert (await gateway.send(key, b"", "/v1/models", "GET")).status == 401
    assert not engine.received


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/metrics"),
        ("GET", "/v1/chat/completions"),
        ("POST", "/invocations"),
        ("POST", "/reset_prefix_cache"),
        ("POST", "/cohere/v2/chat"),
        ("POST", "/v1/audio/transcriptions"),
        ("POST", "/v1/chat/completions/render"),
        ("POST", "/v1/load_lora_adapter"),
    ],
)
async def test_other_routes_are_refused_with_the_reason(gateway, engine, method, path):
    reply = await gateway.send("key-a", None, path, method)
    assert reply.status == 404
    assert "keep tenants apart" in reply.text
    assert not engine.received


@pytest.mark.parametrize(
    "name", ["..%2F..%2Fmetrics", "a%2F..%2F..%2F..%2Fmetrics", "a%3Fb", "a%0A"]
)
async def test_a_models_name_leads_to_no_other_route(gateway, engine, name):
    assert (await gateway.send("key-a", b"", f"/v1/models/{name}", "GET")).status == 404
    assert not engine.received


async def test_a_stored_response_is_its_creators_alone(start_gateway, engine):
    await (await start_gateway()).send("key-a", {"input": "hello"}, "/v1/responses")
    stored = engine.received.pop().body["request_id"]
    replica = await start_gateway()
    for key, status in [("key-b", 404), ("key-a", 200)]:
        assert not engine.received
        replies = [
            await replica.send(key, {"previous_response_id": stored}, "/v1/responses"),
            await replica.send(key, b"", f"/v1/responses/{stored}/cancel"),
            await replica.send(key, b"", f"/v1/responses/{stored}?stream=true&x=1", "GET"),
        ]
        assert [reply.status for reply in replies] == [status] * 3
    assert engine.received[-1].path == f"/v1/responses/{stored}?stream=true"


@pytest.mark.parametrize("missing", ["upstream", "salt_secret", "tenants"])
def test_a_missing_setting_is_named(missing):
    tenants = [{"name": "a", "key_hashes": [hash_key("key")]}]
    complete = {"upstream": "http://127.0.0.1:1", "salt_secret": "s" * 16, "tenants": tenants}
    del complete[missing]
    with pytest.raises(ValueError, match=f"gateway.{missing}"):
        create_app(GatewaySettings(**complete))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["content", "é", ""]), inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None)
@given(json_values, json_values)
def test_a_prompt_arrives_unchanged_under_the_derived_salt(messages, supplied):
    sent = json.dumps({"messages": messages, "cache_salt": supplied}).encode()
    confined, _ = body.confine(parse(sent, 64), ROUTES[0], "derived")
    assert json.loads(confined) == {"messages": messages, "cache_salt": "derived"}


@pytest.mark.parametrize("depth", [1, 2, 64])
def test_the_limit_on_nesting_is_exact(depth):
    def nested(levels):
        return b'{"brackets in text": "[[[[", "a":' * levels + b"0" + b"}" * levels

    assert parse(nested(depth), depth)
    with pytest.raises(Refusal, match="nested deeper"):
        parse(nested(depth + 1), depth)
