"""The manual's callback in a real LiteLLM proxy, before an engine that records its requests."""

import json
import os
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest
from aiohttp import web

from detector.web import listen, serving
from safekv.gateway.settings import GatewaySettings, Tenant
from safekv.verification.probes import PROBES
from tests.gateway.conftest import SECRET
from tests.gateway.peers.manual import CHECKOUT, code_blocks

# The network is this run's own, so the ports are free.
PROXY, ENGINE_PORT = "http://127.0.0.1:4000", 8000
LISTS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
# In place of LiteLLM's database of keys: the key `a` belongs to the team `a`.
TEAMS = """
from litellm.proxy._types import UserAPIKeyAuth

async def of_key(request, api_key):
    return UserAPIKeyAuth(api_key=api_key, team_id=None if api_key == "teamless" else api_key)
"""
CHOSEN = {"cache_salt": "chosen", "extra_body": {"cache_salt": "chosen"}}


@pytest.fixture(scope="module", autouse=True)
def litellm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    (callback,) = code_blocks("Behind LiteLLM or another proxy", "python")
    (folder / "salter.py").write_text(callback)
    (folder / "teams.py").write_text(TEAMS)
    engine = {"api_base": f"http://127.0.0.1:{ENGINE_PORT}/v1", "api_key": "unused"}
    settings = {
        "model_list": [
            {"model_name": name, "litellm_params": {"model": f"{name}/m", **engine}}
            for name in ("hosted_vllm", "openai")
        ],
        "litellm_settings": {"callbacks": ["salter.salter"]},
        "general_settings": {"custom_auth": "teams.of_key", "master_key": f"sk-{'x' * 32}"},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
    }
    (folder / "litellm.yaml").write_text(json.dumps(settings))
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in LISTS} | {"SAFEKV_SALT_SECRET": SECRET}
    command = [CHECKOUT / ".venv-litellm/bin/litellm", "--host=127.0.0.1", "--config=litellm.yaml"]
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables) as process:
        try:
            while not is_up():
                assert process.poll() is None
                time.sleep(0.5)
            yield
        finally:
            process.terminate()


def is_up():
    with suppress(OSError), urllib.request.urlopen(f"{PROXY}/health/liveliness"):
        return True
    return False


@pytest.fixture
async def salts_of(http):
    """The salts that reach the engine for one request. It fails each, so fallbacks run too."""
    salts = []

    async def record(request):
        salts.append((await request.json()).get("cache_salt"))
        return web.json_response({"error": {"message": "recorded"}}, status=500)

    async def send(key, probe, model, **fields):
        salts.clear()
        body = {"model": model, **probe.body("Hello"), **fields}
        async with http.post(
            PROXY + probe.path, json=body, headers={"Authorization": f"Bearer {key}"}
        ) as reply:
            await reply.read()
        return set(salts)

    app = web.Application()
    app.router.add_post("/{path:.*}", record)
    async with serving(app, listen("127.0.0.1", ENGINE_PORT, "test")):
        yield send


@pytest.mark.parametrize("model", ["hosted_vllm", "openai"])
@pytest.mark.parametrize("route", PROBES)
async def test_a_team_gets_the_gateways_salt_whatever_it_sends(salts_of, route, model):
    fallback = {
        "fallbacks": [{"model": "openai" if model == "hosted_vllm" else "hosted_vllm", **CHOSEN}]
    }
    for team in "ab":
        own = GatewaySettings(salt_secret=SECRET).salt_of(Tenant(name=team))
        for fields in (
            {},
            {"stream": route != "embeddings"},
            CHOSEN,
            fallback,
            {"router_settings_override": fallback},
        ):
            assert await salts_of(team, PROBES[route], model, **fields) == {own}, fields


async def test_a_key_of_no_team_reaches_no_engine(salts_of):
    assert not await salts_of("teamless", PROBES["chat"], "hosted_vllm")
