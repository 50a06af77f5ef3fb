"""The gateway's routes on a real vLLM, with the official clients."""

import asyncio
import json
import secrets

import anthropic
import openai
import pytest

from detector.web import listen, serving
from safekv.cli import main
from safekv.gateway.app import create_app
from safekv.gateway.keys import hash_key
from safekv.gateway.settings import GatewaySettings, Tenant
from safekv.verification.probes import PROBES, fresh_prompt

SHORT_RUN = ["--key", "a", "--key", "b", "--words", "80", "--rounds", "1", "--json"]


@pytest.fixture
def settings(vllm_server):
    tenants = [Tenant(name=name, key_hashes=[hash_key(name)], policy="isolated") for name in "ab"]
    return GatewaySettings(
        upstream=vllm_server.url,
        salt_secret=secrets.token_hex(),
        tenants=tenants,
        check_upstream=False,
    )


@pytest.fixture
async def url(settings):
    async with serving(create_app(settings), listen("127.0.0.1", 0, "test")) as url:
        yield url


@pytest.fixture
async def clients(url):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="a", max_retries=0) as client:
        yield client, client.with_options(api_key="b")


def turns(text):
    return [{"role": "user", "content": text}]


async def verify(capsys, *words):
    status = await asyncio.to_thread(main, ["verify", *words, *SHORT_RUN])
    routes = json.loads(capsys.readouterr().out)["routes"]
    return status, {name: route["outcome"] for name, route in routes.items()}


async def test_verify_passes_on_every_route_that_the_model_serves(url, vllm_server, capsys):
    expected = {**dict.fromkeys(PROBES, "passed"), "embeddings": "not served"}
    assert await verify(capsys, url) == (0, expected)
    by_metrics = ["--route", "chat", "--metrics", f"{vllm_server.url}/metrics"]
    assert await verify(capsys, url, *by_metrics) == (0, {"chat": "passed"})


async def test_verify_fails_with_no_gateway(vllm_server, capsys):
    assert await verify(capsys, vllm_server.url, "--route", "chat") == (1, {"chat": "leaks"})


async def test_a_stolen_salt_gets_no_hit(clients, settings, vllm_server):
    stolen, prompt = settings.salt_of(settings.tenants[0]), fresh_prompt(60)

    async def cached_tokens(client):
        reply = await client.chat.completions.create(
            model=vllm_server.model,
            messages=turns(prompt),
            max_tokens=1,
            extra_body={"cache_salt": stolen, "extra_key": stolen, "nvext": {"cache_salt": stolen}},
            extra_headers={"X-Cache-Salt": stolen},
        )
        return reply.usage.prompt_tokens_details.cached_tokens

    a, b = clients
    assert [await cached_tokens(a), await cached_tokens(b)] == [0, 0]
    assert await cached_tokens(a) >= 64


async def test_each_api_streams(clients, url, vllm_server):
    client, common = clients[0], {"model": vllm_server.model, "stream": True}
    chat = await client.chat.completions.create(messages=turns("Hi"), max_tokens=3, **common)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in chat])
    events = await client.responses.create(input="Hi", max_output_tokens=3, store=False, **common)
    assert "response.output_text.delta" in [event.type async for event in events]
    async with anthropic.AsyncAnthropic(base_url=url, api_key="a") as other:
        events = await other.messages.create(messages=turns("Hi"), max_tokens=3, **common)
        assert [event.type async for event in events][-1] == "message_stop"


async def test_a_stored_response_is_its_creators_alone(clients, vllm_server):
    (a, b), common = clients, {"model": vllm_server.model, "max_output_tokens": 2}
    first = await a.responses.create(input="Remember the word heron.", **common)
    try:
        await a.with_options(base_url=f"{vllm_server.url}/v1").responses.retrieve(first.id)
    except openai.NotFoundError:
        pytest.skip("this server was started without VLLM_ENABLE_RESPONSES_API_STORE=1")
    with pytest.raises(openai.NotFoundError):
        await b.responses.retrieve(first.id)
    with pytest.raises(openai.NotFoundError):
        await b.responses.create(input="Which?", previous_response_id=first.id, **common)
    assert (await a.responses.retrieve(first.id)).output_text == first.output_text
    second = await a.responses.create(input="Which?", previous_response_id=first.id, **common)
    assert second.usage.input_tokens > first.usage.input_tokens


@pytest.mark.parametrize(
    "path", sorted({probe.path for probe in PROBES.values()} - {"/v1/embeddings"})
)
async def test_the_engines_complaint_arrives_without_the_salt(clients, settings, path):
    with pytest.raises(openai.BadRequestError) as raised:
        await clients[0].post(path.removeprefix("/v1"), body={"top_k": 1}, cast_to=object)
    assert settings.salt_of(settings.tenants[0])[-12:] not in raised.value.response.text
