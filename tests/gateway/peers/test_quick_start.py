"""Types the manual's first commands, and sees two tenants share a prompt on a real vLLM."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import httpx
import openai

from safekv.bench.vllm.server import BLOCK_SIZE, MODEL, launch
from safekv.settings import load_settings
from tests.gateway.peers.manual import CHECKOUT, code_blocks

SYSTEM = {"role": "system", "content": (CHECKOUT / "configs/demo_prompt.txt").read_text()[:1500]}
MEMO = {"role": "user", "content": "Our offer for the northern depot stands at 47 a unit. " * 8}


def free_ports(*usual):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in usual]
        return {
            str(port): str(one.getsockname()[1]) for port, one in zip(usual, sockets, strict=True)
        }


def test_four_commands_lead_to_two_tenants_that_share(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    (block, *_) = code_blocks("Beside one engine", "sh")
    init, engine, up, declare = (
        shlex.split(line.replace("MODEL", MODEL), comments=True)
        for line in block.replace("\\\n", "").splitlines()
    )
    ports = free_ports(8000, 8080, 8081, 5570)

    def on_free_ports(text):
        return re.sub(rf"\b({'|'.join(ports)})\b", lambda match: ports[match[0]], text)

    printed = subprocess.check_output(init, text=True)
    assert shlex.join(engine) in printed
    keys = re.findall(r"skv-\S+", printed)
    Path("safekv.yaml").write_text(on_free_ports(Path("safekv.yaml").read_text()))
    Path("request.json").write_text(
        json.dumps({"model": MODEL, "messages": [SYSTEM, {"role": "user", "content": "Hello"}]})
    )

    variable, *words = map(on_free_ports, engine)
    assert words[:3] == ["vllm", "serve", MODEL]
    with ExitStack() as stack:
        # With no `detector`, only the manual's own flags and variable can hook it.
        server = stack.enter_context(
            launch(detector=None, options=words[3:], variables=dict([variable.split("=")]))
        )
        replace(server, url=on_free_ports("http://127.0.0.1:8000")).wait_until_ready()
        service = stack.enter_context(subprocess.Popen(up, stdout=subprocess.PIPE, text=True))
        stack.callback(service.terminate)
        assert "SafeKV is ready" in service.stdout.readline()
        subprocess.run(declare, check=True, stdin=subprocess.DEVNULL)

        def usage_of(key):
            with openai.OpenAI(
                base_url=on_free_ports("http://127.0.0.1:8080/v1"), api_key=key
            ) as client:
                return client.chat.completions.create(
                    model=MODEL, messages=[SYSTEM, MEMO], max_tokens=1
                ).usage

        first, second = map(usage_of, keys)
        borrowed = second.prompt_tokens_details.cached_tokens
        own = usage_of(keys[1]).prompt_tokens_details.cached_tokens
        assert 6 * BLOCK_SIZE <= borrowed <= own - 2 * BLOCK_SIZE, (
            "the head is shared, and the memo is not"
        )

        bill = ["safekv", "usage", "--tenant", "globex", "--json", "--config", "safekv.yaml"]
        deadline, totals = time.monotonic() + 60, {}
        while totals.get("prompt_tokens") != 2 * first.prompt_tokens:
            assert time.monotonic() < deadline, totals
            rows = json.loads(subprocess.check_output(bill))["usage"]
            totals = {
                name: sum(row[name] for row in rows)
                for name in ("prompt_tokens", "own_tokens", "borrowed_tokens")
            }
        assert totals["own_tokens"] + totals["borrowed_tokens"] == borrowed + own
        assert totals["borrowed_tokens"] >= borrowed

        token = load_settings(Path("safekv.yaml")).gateway.metrics_token.get_secret_value()
        url, checks = on_free_ports("http://127.0.0.1:8080/metrics"), {}
        while len(checks) < 5:
            time.sleep(0.5)
            metrics = httpx.get(url, headers={"Authorization": f"Bearer {token}"}).text
            checks = {
                route: outcome
                for outcome, route in re.findall(r'outcome="(.*)",route="(.*)"', metrics)
            }
        assert checks.pop("embeddings") == "not served"
        assert set(checks.values()) == {"passed"}
