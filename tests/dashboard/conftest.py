"""One real stack that has seen known traffic on two models, and a browser.

The models are tiny and random, since only their caches matter. Tier 3's server is scripted.
"""

import asyncio
import json
import os
import secrets
import shutil
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from playwright.async_api import async_playwright, expect
from transformers import LlamaConfig, LlamaForCausalLM

from safekv.bench.harness.detector import tokenizer
from safekv.cli import main
from safekv.embedded.server import create_app
from safekv.embedded.settings import EmbeddedSettings
from safekv.settings import load_settings
from safekv.stack import running_stack
from serving_hooks.settings import HookSettings
from tests.dashboard.traffic import (
    CARD,
    DOUBTFUL,
    FORMULA,
    NAMED,
    OTHERS,
    SHOP,
    VOTERS,
    Traffic,
)
from tiers.validator.calibration import CALIBRATION

PRIVATE_SPANS = {case.excerpt.span for case in CALIBRATION if case.is_private}
SWITCHES = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=60_000)


def program(*names):
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    give_up = pytest.fail if os.environ.get("SAFEKV_TEST_REQUIRE_TOOLS") == "1" else pytest.skip
    return give_up(f"{names[0]} is not on the PATH")


@pytest.fixture(scope="package")
def prometheus():
    return program("prometheus")


@pytest.fixture(scope="package")
def promtool():
    return program("promtool")


class Llm:
    """Upholds a doubt about `NAMED`'s person, and clears any other."""

    is_down = False

    async def answer(self, request):
        if self.is_down:
            return web.Response(status=503)
        question = (await request.json())["messages"][-1]["content"]
        span = question.split("[[")[1].split("]]")[0]
        is_private = span in PRIVATE_SPANS or span in NAMED[:70] or "my neighbour" in span
        word = "person" if is_private else "other"
        token = {"token": word, "top_logprobs": [{"token": word, "logprob": -0.001}]}
        return web.json_response({"choices": [{"logprobs": {"content": [token]}}]})


def tiny_engine(folder, link):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer()), num_hidden_layers=1, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    settings = EmbeddedSettings(model=str(folder), threads=1, cache={"device_bytes": "1MiB"})
    return create_app(settings, HookSettings(detector=link, engine_name=folder.name))


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def site(tmp_path_factory):
    folder, llm = tmp_path_factory.mktemp("site"), Llm()
    (rules := folder / "rules.yaml").write_text("version: 1\n")
    (tier3 := web.Application()).router.add_post("/v1/chat/completions", llm.answer)
    tenants = [{"name": name, "policy": "detected"} for name in VOTERS]
    tenants += [{"name": name} for name in OTHERS]
    # A link has to escape these, and a header has to encode them.
    tokens = {"token": f"{secrets.token_hex()} ü%", "read_token": secrets.token_hex()}
    async with AsyncExitStack() as stack:
        short = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        link = f"ipc://{short}/link"

        async def serve(app):
            return str((await stack.enter_async_context(Server(app))).make_url(""))

        models = [short / "first", short / "second"]
        upstreams = {str(model): await serve(tiny_engine(model, link)) for model in models}
        detector = {
            "listen": link,
            "admin": tokens | {"named_tokens": {"ada": tokens["token"][::-1]}},
            "audit": {"folder": str(folder / "audit"), "key": secrets.token_hex()},
            "tier1": {"files": [str(rules)]},
            "tier3": {"url": f"{await serve(tier3)}/v1", "model": "m", "cooldown_seconds": 0.2},
            "safeguard": {"enabled": False},
        }
        gateway = {"port": 0, "tenants": tenants, "upstreams": upstreams, "check_upstream": False}
        settings = {"state_dir": str(folder), "gateway": gateway, "detector": detector}
        (config := folder / "safekv.yaml").write_text(json.dumps(settings, ensure_ascii=False))
        running = await stack.enter_async_context(running_stack(load_settings(config)))
        client = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=120))
        await send_known_traffic(traffic := Traffic(running, client, list(upstreams)))
        yield SimpleNamespace(
            traffic=traffic,
            admin=traffic.admin,
            url=running.admin,
            link=link,
            rules=rules,
            llm=llm,
            config=str(config),
            adas_token=tokens["token"][::-1],
            **tokens,
        )


async def send_known_traffic(traffic):
    await traffic.until_ready()
    for system, tenants, result, model in (
        (SHOP, "ab", "too_few_voters", 0),
        (SHOP, "c", "cleared", 0),
        (DOUBTFUL, "ab", "too_few_voters", 1),
        (DOUBTFUL, "c", "cleared", 1),
        (NAMED, "abcd", "stopped", 0),
        (CARD, "ab", "stopped", 0),
        (SHOP[200:], "ab", "too_few_voters", 0),
        (SHOP, "de", "shared", 0),
        (SHOP, "xy", "non_voter", 0),
        (DOUBTFUL, [FORMULA], "non_voter", 1),
        (NAMED, "x", "non_voter", 0),
    ):
        for tenant in tenants:
            await traffic.send(tenant, system, result, model=model)
    await traffic.send("a", CARD, "stopped", is_repeat=True)
    await traffic.until_counted()


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=SWITCHES)


@pytest_asyncio.fixture(loop_scope="session")
async def page(browser, site):
    """Every test also shows that the page asks for nothing outside, and that no script fails."""
    page = await browser.new_page()
    page.set_default_timeout(60_000)
    asked, faults = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.message))
    # What the security policy blocks is never requested, and shows only here.
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield page
    await page.close()
    assert faults == []
    assert asked
    assert [url for url in asked if not url.startswith(f"{site.url}/")] == []


@pytest.fixture
def command(site, capsys):
    """Runs `safekv` with the site's settings, and returns what it printed."""

    async def run(*words):
        capsys.readouterr()
        assert await asyncio.to_thread(main, [*words, "--config", site.config]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in words else printed

    return run


@pytest_asyncio.fixture(loop_scope="session")
async def board(page, site):
    """Signed in with a named admin token, with the figures since the start."""
    await page.goto(f"{site.url}/#{quote(site.adas_token)}")
    await page.get_by_label("Since start").check()
    await expect(page.locator("#board")).to_be_visible()
    return page
