"""One real detector that has seen known traffic. Only Tier 3's model is scripted."""

import os
import secrets
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from safekv.evaluation.rig import chat, running_rig, salt
from serving_hooks.hook import Prompt
from serving_hooks.scope import Scope
from tiers.validator.calibration import CALIBRATION

PATIENCE_SECONDS = 120
SHOP = (Path(__file__).parents[2] / "configs/demo_prompt.txt").read_text()[:700]
# A name in a script that Tier 2 was not trained on is always a doubt.
DOUBTFUL = f"You write to Marta Kowalczyk (Марта Ковальчик) on my behalf. {SHOP[:300]}"
PRIVATE_SPANS = {case.span for case in CALIBRATION if case.is_private}


def program(*names):
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    give_up = pytest.fail if os.environ.get("SAFEKV_TEST_REQUIRE_TOOLS") == "1" else pytest.skip
    return give_up(f"{names[0]} is not on the PATH")


@pytest.fixture(scope="package")
def chromium():
    return program("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="package")
def prometheus():
    return program("prometheus")


@pytest.fixture(scope="package")
def promtool():
    return program("promtool")


async def answer(request):
    question = (await request.json())["messages"][-1]["content"]
    word = "yes" if question.split("⟦")[1].split("⟧")[0] in PRIVATE_SPANS else "no"
    token = {"top_logprobs": [{"token": word, "logprob": -0.01}]}
    return web.json_response({"choices": [{"logprobs": {"content": [token]}}]})


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def site(tmp_path_factory):
    """Ten prompts are judged, by Tiers 1, 2 and 3 as 5, 3 and 2. Fifteen more are unwanted."""
    rules = tmp_path_factory.mktemp("rules") / "rules.yaml"
    rules.write_text("version: 1\n")
    llm = web.Application()
    llm.router.add_post("/v1/chat/completions", answer)
    async with (
        Server(llm) as server,
        running_rig(
            # A link has to escape these, and a header has to encode them.
            admin={"port": 0, "token": f"{secrets.token_hex()} ü%"},
            tier1={"files": [rules]},
            # Whatever Tier 2 notices is then a doubt.
            tier2={"high": 1},
            tier3={"url": str(server.make_url("/v1")), "model": "scripted"},
        ) as rig,
    ):
        engine = await rig.add_engine()
        for number in range(5):
            engine.serve(salt("payer"), chat(f"{number} Pay.", "My card is 4111 1111 1111 1111."))
        for number in range(14):
            engine.serve(salt("loner"), chat(f"{number} Be brief.", "What is a prefix cache?"))
        for tenant in "abc":
            engine.serve(salt(tenant), chat(SHOP, f"{tenant} asks about returns."))
        for tenant in "de":
            engine.serve(salt(tenant), chat(DOUBTFUL, f"{tenant} asks about the rent."))

        def is_judged(status):
            outcomes = status["outcomes"]
            return outcomes["tier2"] + outcomes["tier3"] == 5 and not status["open_inquiries"]

        await rig.admin.until(is_judged, PATIENCE_SECONDS)
        borrower = salt("borrower"), chat(SHOP, "And deliveries?")
        await rig.admin.until(lambda _: would_borrow(engine, *borrower), PATIENCE_SECONDS)
        borrowed_tokens = engine.cached_tokens(*borrower)
        await rig.admin.until(
            lambda status: status["served"]["requests"] == 25 and not status["outcomes"]["waiting"],
            PATIENCE_SECONDS,
        )
        yield SimpleNamespace(
            rig=rig,
            url=rig.addresses.admin,
            token=rig.addresses.admin_token,
            rules=rules,
            borrowed_tokens=borrowed_tokens,
        )


def would_borrow(engine, salt, token_ids):
    """Without a request, which would count as traffic."""
    engine.hook.step()
    prompt = Prompt(Scope.from_salt(salt), token_ids, engine.keys(salt, token_ids), "")
    return engine.hook.look_up(prompt, engine.resident.__contains__).borrowed
