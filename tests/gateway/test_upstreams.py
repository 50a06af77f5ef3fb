"""One gateway in front of several models' engines."""

import asyncio
import json

import anthropic
import openai
import pytest
from aiohttp import web

from safekv.cli import main
from safekv.gateway.routes import ROUTES
from safekv.gateway.settings import GatewaySettings
from tests.gateway.conftest import start_engine
from tests.gateway.prefix_cache import PrefixCache

MODELS = ("maker/small", "large")
TOKEN = "the token for the metrics"


@pytest.fixture
async def engines(serve):
    return {model: await start_engine(serve) for model in MODELS}


@pytest.fixture
def start(start_gateway, engines):
    small, large = engines.values()
    upstreams = {MODELS[0]: f"{small.url}/v1/", MODELS[1]: {"url": large.url, "key": "its own"}}
    return lambda **more: start_gateway(
        upstream=None, upstreams=upstreams, upstream_key="common", **more
    )


@pytest.mark.parametrize("path", [route.path for route in ROUTES if route.fields])
async def test_a_request_reaches_its_models_engine_alone(start, engines, path):
    gateway = await start()
    for model, key in zip(MODELS, ("common", "its own"), strict=True):
        assert (await gateway.send("key-a", {"model": model}, path)).status == 200
        received = engines[model].received.pop()
        assert (received.path, received.headers["Authorization"]) == (path, f"Bearer {key}")
    for body in ({"model": "Large"}, {"model": ["large"]}, {"model": ""}, {}):
        reply = await gateway.send("key-a", body, path)
        assert (reply.status, "/v1/models" in reply.text) == (404, True)
    assert not any(engine.received for engine in engines.values())


async def test_the_official_clients_list_every_model(start):
    gateway = await start()
    for client, library in [
        (openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="key-a"), openai),
        (anthropic.AsyncAnthropic(base_url=gateway.url, api_key="key-a"), anthropic),
    ]:
        async with client:
            assert tuple([model.id async for model in client.models.list()]) == MODELS
            assert (await client.models.retrieve(MODELS[0])).id == MODELS[0]
            with pytest.raises(library.NotFoundError):
                await client.models.retrieve("other")
    assert (await gateway.send(None, b"", "/v1/models", "GET")).status == 401


@pytest.mark.parametrize("model", MODELS)
async def test_any_replica_finds_the_engine_of_a_stored_response(start, engines, model):
    await (await start()).send("key-a", {"model": model}, "/v1/responses")
    path = f"/v1/responses/{engines[model].received.pop().body['request_id']}"
    replica = await start()
    assert (await replica.send("key-b", b"", path, "GET")).status == 404
    await replica.send("key-a", b"", path, "GET")
    await replica.send("key-a", b"", f"{path}/cancel")
    assert [one.path for one in engines[model].received] == [path, f"{path}/cancel"]


async def checked(start):
    gateway = await start(check_upstream=True, metrics_token=TOKEN, routes=["chat"])
    async with asyncio.timeout(60):
        while (await gateway.send(TOKEN, b"", "/metrics", "GET")).text.count("check{") < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return gateway


async def test_only_the_model_whose_engine_ignores_the_salt_is_closed(start, engines, caplog):
    caplog.set_level("WARNING")
    engines["maker/small"].answer = PrefixCache()
    engines["large"].answer = PrefixCache(lambda path: False)
    gateway = await checked(start)
    replies = [await gateway.send("key-a", {"model": one, "messages": []}) for one in MODELS]
    assert [reply.status for reply in replies] == [200, 503]
    assert [record.model for record in caplog.records] == ["large"]
    for model, engine in engines.items():
        assert {one.body["model"] for one in engine.received if one.raw} == {model}


async def test_a_name_that_its_engine_does_not_serve_is_logged(start, engines, caplog):
    caplog.set_level("WARNING")

    async def answer(request):
        status = 200 if request.method == "GET" else 404
        return web.json_response({"data": [{"id": "other"}]}, status=status)

    engines["maker/small"].answer, engines["large"].answer = PrefixCache(), answer
    await checked(start)
    assert [(one.model, "no model" in one.message) for one in caplog.records] == [("large", True)]


@pytest.mark.parametrize("outcome", ["passed", "leaks"])
async def test_verify_checks_each_model(start, engines, capsys, outcome):
    engines["maker/small"].answer = PrefixCache()
    engines["large"].answer = PrefixCache(lambda path: outcome == "passed")
    words = ["verify", (await start()).url, "--key=key-a", "--key=key-b", "--route=chat", "--json"]
    assert await asyncio.to_thread(main, words) == (outcome == "leaks")
    printed = json.loads(capsys.readouterr().out)
    outcomes = {model: routes["chat"]["outcome"] for model, routes in printed["models"].items()}
    assert outcomes == {"maker/small": "passed", "large": outcome}
    assert printed["routes"]["chat"]["outcome"] == outcome


def test_upstream_and_upstreams_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        GatewaySettings(upstream="http://a", upstreams={"m": "http://b"})
