"""`make test-clients`: real agent clients, from their registries, as tenants of a real vLLM.

The clients run only in the sandbox of `safekv capture`. Its one endpoint leads to the gateway.
"""

import asyncio
import json
import os
import subprocess
import sys
import time

import httpx
import pytest
from aiohttp import web

from safekv.bench.vllm.models import save_model
from safekv.bench.vllm.server import BLOCK_SIZE, MODEL, launch
from safekv.capture import registries
from safekv.capture.client import SHIPPED, read_client
from safekv.capture.sandbox import Installed, User, started
from tests.system.conftest import service  # noqa: F401

CLIENTS = os.environ.get("SAFEKV_TEST_CLIENTS", "").split()
TENANT = User("carol", 1500, "src/billing", "Europe/Paris", "Fix the failing test in invoice.py.")
MAX_TOKENS = 2**17  # Hermes asks for an answer of up to half of this.
# The tokenizer's own template prints no tools, and they are most of what a client sends.
TEMPLATE = """\
{% if tools %}<|im_start|>tools
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
SYSTEM = "Leave fields such as {{title}} as they are. " * 30
TOOL = {"name": "read_file", "description": "Reads a file. " * 30}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
QUESTION = {"role": "user", "content": "Hello"}
REQUESTS = {
    "completions": {"prompt": f"Completions. {SYSTEM}"},
    "responses": {
        "instructions": f"Responses. {SYSTEM}",
        "input": [{"role": "developer", "content": SYSTEM}, QUESTION],
    },
    "messages": {
        "system": SYSTEM,
        "tools": [TOOL | {"input_schema": SCHEMA, "defer_loading": True}],
        "messages": [QUESTION],
        "max_tokens": 1,
    },
    "chat": {
        "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
        "messages": [{"role": "developer", "content": SYSTEM}, QUESTION],
    },
}

pytestmark = pytest.mark.timeout(1800)


class Deployment:
    def __init__(self, ready_file):
        self.ready_file, ready = ready_file, json.loads(ready_file.read_text())
        self.gateway, self.keys = ready["gateway"], ready["keys"]

    def safekv(self, *words):
        command = [sys.executable, "-m", "safekv", *words, "--ready-file", self.ready_file]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def send(self, tenant, method, path, body):
        headers = {"Authorization": f"Bearer {self.keys[tenant]}"}
        url = self.gateway + path
        return httpx.request(method, url, json=body, headers=headers, timeout=600, trust_env=False)

    def pinned(self, start):
        """The name and tokens of the prefix whose name begins so, once the engine lends it."""
        for _ in range(60):
            listed = json.loads(self.safekv("declare", "--list", "--json"))["declared"]
            [declared] = [one for one in listed if one["name"].startswith(start)]
            if declared["pinned"]:
                break
            time.sleep(10)
        assert (declared["pinned"], declared["made_by"]) == (1, ["engine"]), self.safekv("status")
        return declared["name"], declared["tokens"]

    def usage(self, tenant):
        """Its prompt tokens and borrowed tokens, once the engine has reported them."""
        for _ in range(30):
            time.sleep(3)
            rows = json.loads(self.safekv("usage", "--json"))["usage"]
            if rows := [row for row in rows if row["tenant"] == tenant]:
                return [sum(row[n] for row in rows) for n in ("prompt_tokens", "borrowed_tokens")]
        raise AssertionError(f"no usage is recorded for {tenant}")


@pytest.fixture(scope="module")
def deployment(service, link, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("model")
    save_model(folder, "windows", sliding_window=None, max_position_embeddings=MAX_TOKENS)
    (template := folder / "template.jinja").write_text(TEMPLATE)
    options = [f"--chat-template={template}", f"--max-model-len={MAX_TOKENS}"]
    options += ["--enable-auto-tool-choice", "--tool-call-parser=hermes"]
    options += ['--override-generation-config={"max_new_tokens": 1}']
    with launch(detector=link, weights=folder, options=options) as server:
        server.wait_until_ready()
        tenants = [{"name": name} for name in (*CLIENTS, *REQUESTS)]
        gateway = {"port": 0, "upstream": server.url, "check_upstream": False}
        gateway |= {"default_policy": "borrows", "tenants": tenants}
        settings = {"gateway": gateway, "detector": {"listen": link, "tier3": {"enabled": False}}}
        (config := folder / "safekv.yaml").write_text(json.dumps(settings))
        with service("up", "--config", config) as (_, ready_file, _):
            yield Deployment(ready_file)


def test_a_declared_request_matches_itself_on_every_api(deployment, tmp_path):
    rows = (json.dumps(body | {"name": name}) for name, body in REQUESTS.items())
    (log := tmp_path / "log.jsonl").write_text("\n".join(rows))
    deployment.safekv("declare", log, "--yes")
    for name, body in REQUESTS.items():
        _, num_declared = deployment.pinned(name)
        path = "/v1/chat/completions" if name == "chat" else f"/v1/{name}"
        reply = deployment.send(name, "POST", path, body | {"model": MODEL})
        assert reply.status_code == 200, reply.text
        sent, borrowed = deployment.usage(name)
        assert sent - BLOCK_SIZE < num_declared < borrowed + BLOCK_SIZE


async def first_request(deployment, tenant, run):
    """Passes requests on with the tenant's key, up to the first that has tools."""
    served = asyncio.get_running_loop().create_future()

    async def relay(request):
        if served.done():
            raise web.HTTPBadRequest
        body = await request.json() if request.body_exists else None
        reply = await asyncio.to_thread(deployment.send, tenant, request.method, request.path, body)
        if body and body.get("tools"):
            served.set_result(reply)
        headers = {"Content-Type": reply.headers["Content-Type"]}
        return web.Response(body=reply.content, status=reply.status_code, headers=headers)

    runner = web.ServerRunner(web.Server(relay))
    await runner.setup()
    await web.SockSite(runner, run.listener).start()
    try:
        await asyncio.wait([served], timeout=600)
    finally:
        await runner.cleanup()
    assert served.done(), run.last_output()
    return served.result()


@pytest.mark.parametrize("name", CLIENTS)
def test_a_new_tenants_first_request_borrows_what_was_captured(name, deployment, tmp_path, capsys):
    stem = name.removesuffix("-terminal")
    terminal = stem != name
    deployment.safekv("capture", stem, "--model", MODEL, *["--terminal"] * terminal)
    declared, num_declared = deployment.pinned(f"{name}@")
    assert num_declared > 500
    release = declared.split()[0]

    client = read_client(SHIPPED[stem])
    if terminal:
        client = client.model_copy(update={"command": client.terminal_command})
    installed = Installed(tmp_path / "client", registries.runtime_folders(client))
    registries.install(client, release.partition("@")[2], installed.folder)
    with started(client, TENANT, MODEL, installed, terminal=terminal) as run:
        reply = asyncio.run(first_request(deployment, name, run))
    assert reply.status_code == 200, reply.text

    sent, borrowed = deployment.usage(name)
    with capsys.disabled():
        print(f"\n{release}: sent {sent:,}, declared {num_declared:,}, borrowed {borrowed:,}")
    assert 0.9 * num_declared <= borrowed < sent
