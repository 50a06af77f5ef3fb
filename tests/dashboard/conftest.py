"""One real stack that has seen known traffic, and a browser. Only Tier 3's model is scripted."""

import os
import secrets
import shutil
import tempfile
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from playwright.async_api import async_playwright, expect

from safekv.settings import Settings
from safekv.stack import running_stack
from tests.dashboard.traffic import (
    CARD,
    DOUBTFUL,
    NAMED,
    OTHERS,
    PATIENCE_SECONDS,
    SHOP,
    VOTERS,
    Traffic,
)
from tiers.validator.calibration import CALIBRATION

PRIVATE_SPANS = {case.span for case in CALIBRATION if case.is_private}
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


async def answer(request):
    question = (await request.json())["messages"][-1]["content"]
    span = question.split("⟦")[1].split("⟧")[0]
    word = "yes" if span in PRIVATE_SPANS or span in NAMED[:70] else "no"
    token = {"token": word, "top_logprobs": [{"token": word, "logprob": -0.001}]}
    return web.json_response({"choices": [{"logprobs": {"content": [token]}}]})


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (rules := folder / "rules.yaml").write_text("version: 1\n")
    llm = web.Application()
    llm.router.add_post("/v1/chat/completions", answer)
    tenants = [{"name": name, "policy": "detected"} for name in VOTERS]
    tenants += [{"name": name, "policy": "borrows"} for name in OTHERS]
    # A link has to escape these, and a header has to encode them.
    tokens = {"token": f"{secrets.token_hex()} ü%", "read_token": secrets.token_hex()}
    async with Server(llm) as server, httpx.AsyncClient(trust_env=False, timeout=120) as client:
        with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
            detector = {
                "listen": f"ipc://{sockets}/link",
                "admin": tokens,
                "tier1": {"files": [rules]},
                "tier3": {"url": str(server.make_url("/v1")), "model": "scripted"},
                # A seed would give borrowers a copy at a moment that no test knows.
                "seeds": {"tokens_per_minute": 0},
                "safeguard": {"enabled": False},
            }
            settings = {
                "state_dir": folder,
                "gateway": {"port": 0, "tenants": tenants},
                "detector": detector,
                "engine": {"threads": 1},
            }
            async with running_stack(Settings.model_validate(settings)) as stack:
                await send_known_traffic(traffic := Traffic(stack, client))
                yield SimpleNamespace(
                    traffic=traffic,
                    admin=traffic.admin,
                    url=stack.admin,
                    link=detector["listen"],
                    rules=rules,
                    **tokens,
                )


async def send_known_traffic(traffic):
    await traffic.admin.until(
        lambda status: status["tiers"][2]["replicas"][0].get("calibrated"), PATIENCE_SECONDS
    )
    for system, tenants, result in (
        (SHOP, "abcd", "cleared"),
        (DOUBTFUL, "abc", "cleared"),
        (NAMED, "abcd", "stopped"),
        (CARD, "ab", "stopped"),
        (SHOP[200:], "ab", "too_few_voters"),
        (SHOP, "e", "shared"),
        (SHOP, "xy", "non_voter"),
        (NAMED, "x", "non_voter"),
    ):
        for tenant in tenants:
            await traffic.send(tenant, system, result)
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


@pytest_asyncio.fixture(loop_scope="session")
async def board(page, site):
    """Signed in as the admin, with the figures since the start."""
    await page.goto(f"{site.url}/#{quote(site.token)}")
    await page.get_by_label("Since start").check()
    await expect(page.locator("#board")).to_be_visible()
    return page
