"""Two hooked servers of different models behind one gateway, set up as the manual says."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import anthropic
import openai
import pytest
import yaml

from safekv.bench.vllm.models import save_model
from safekv.bench.vllm.server import BLOCK_SIZE, launch

SAFEKV = [sys.executable, "-m", "safekv"]
SYSTEM_PROMPTS = {
    "shop/sliding": "You answer questions about parcels, briefly and kindly. " * 30,
    "shop/convolution": "Translate each recipe into plain words, and list what it needs. " * 30,
}
NUM_TENANTS = 120
UNDECLARED = "Nobody has declared this text, so it stays with whoever sent it. " * 30


def safekv(*words):
    return json.loads(subprocess.check_output([*SAFEKV, *map(str, words), "--json"]))


@contextmanager
def up(config):
    """Yields the gateway's URL."""
    ready = config.with_name("ready.json")
    with subprocess.Popen([*SAFEKV, "up", "--config", config, "--ready-file", ready]) as process:
        try:
            while not ready.exists():
                assert process.poll() is None
                time.sleep(0.5)
            yield json.loads(ready.read_text())["gateway"]
        finally:
            process.terminate()


def ask_openai(url, key, model, system):
    """The model that answered, the prompt's tokens, and those of them that were cached."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hello"}]
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key) as client:
        reply = client.chat.completions.create(model=model, messages=messages, max_tokens=1)
    details = reply.usage.prompt_tokens_details
    return reply.model, reply.usage.prompt_tokens, details.cached_tokens if details else 0


def ask_anthropic(url, key, model, system):
    messages = [{"role": "user", "content": "Hello"}]
    with anthropic.Anthropic(base_url=url, api_key=key) as client:
        reply = client.messages.create(model=model, system=system, messages=messages, max_tokens=1)
    usage = reply.usage
    cached = usage.cache_read_input_tokens or 0
    total = usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0)
    return reply.model, total, cached


def first_loan(ask, url, new_keys, model):
    """Each try is a new tenant's first request, so whatever is cached was lent."""
    for key in new_keys:
        if (reply := ask(url, key, model, SYSTEM_PROMPTS[model]))[2]:
            return reply
        time.sleep(1)
    raise AssertionError(f"{model} lends nothing")


@pytest.mark.timeout(1800)
def test_each_model_lends_its_declared_prefix_to_both_clients(link, tmp_path):
    config = tmp_path / "safekv.yaml"
    with ExitStack() as running:
        servers = {}
        for model in SYSTEM_PROMPTS:
            save_model(tmp_path / model, model.removeprefix("shop/"))
            options = [f"--served-model-name={model}"]
            servers[model] = running.enter_context(
                launch(detector=link, weights=tmp_path / model, options=options)
            )
        upstreams = [f"{model}={server.url}" for model, server in servers.items()]
        tenants = [f"--tenant=tenant-{number}" for number in range(NUM_TENANTS)]
        keys = iter(safekv("init", *upstreams, *tenants, "--config", config)["keys"].values())
        settings = yaml.safe_load(config.read_text())
        settings["gateway"]["port"] = 0
        settings["detector"] |= {"listen": link, "admin": {}, "tier3": {"enabled": False}}
        config.write_text(yaml.safe_dump(settings, sort_keys=False))
        for server in servers.values():
            server.wait_until_ready()
        url, owner, stranger = running.enter_context(up(config)), next(keys), next(keys)

        for number, system in enumerate(SYSTEM_PROMPTS.values()):
            request = tmp_path / f"request-{number}.json"
            messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
            request.write_text(json.dumps({"messages": messages}))
            safekv("declare", request, "--yes", "--config", config)

        for model in SYSTEM_PROMPTS:
            for ask in (ask_openai, ask_anthropic):
                answered_by, num_tokens, num_cached = first_loan(ask, url, keys, model)
                print(f"{model}, {ask.__name__}: {num_cached} of {num_tokens} tokens lent")
                assert answered_by == model
                assert num_cached > num_tokens - 2 * BLOCK_SIZE
            replies = [ask_openai(url, key, model, UNDECLARED) for key in (owner, owner, stranger)]
            assert [num_cached > 0 for *_, num_cached in replies] == [False, True, False]

        with openai.OpenAI(base_url=f"{url}/v1", api_key=owner) as client:
            assert [model.id for model in client.models.list()] == list(SYSTEM_PROMPTS)
        with pytest.raises(anthropic.NotFoundError):
            ask_anthropic(url, owner, "shop/other", UNDECLARED)
        verified = safekv("verify", url, f"--key={owner}", f"--key={stranger}", "--rounds=1")
        assert list(verified["models"]) == list(SYSTEM_PROMPTS)
