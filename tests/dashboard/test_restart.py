"""What the page shows once the detector has started again. That resets counts, so it runs last."""

from contextlib import closing
from functools import partial

import psutil
import pytest
from playwright.async_api import expect

from safekv.bench.harness.modelless_engine import ModellessEngine
from safekv.bench.harness.detector import BLOCK_SIZE, chat, salt, tokenizer
from serving_hooks.hook import Hook
from serving_hooks.settings import HookSettings
from tests.dashboard.steps import agree, explain
from tests.dashboard.traffic import PATIENCE_SECONDS, chat_tokens, row_of

pytestmark = pytest.mark.asyncio(loop_scope="session")
KEPT = "Keep each answer short. " + "Use plain words, and say when you are unsure. " * 4
DEMOTED = "Be polite at all times. " + "Use full sentences, and give one step at a time. " * 4


async def promote_on_an_engine_that_leaves(site, *systems):
    """An engine that stays sends its recent prompts again, and so has them promoted at once."""
    settings, before = HookSettings(detector=site.link), await site.admin.get("status")
    new_hook = partial(Hook.start, site.traffic.models[0], tokenizer(), BLOCK_SIZE, settings)
    engine = ModellessEngine(new_hook, 1000)
    blocks = before["promoted_blocks"] + sum(map(chat_tokens, systems)) // BLOCK_SIZE
    with closing(engine.hook):
        for system in systems:
            for tenant in "abc":
                engine.serve(salt(tenant), chat(system, f"{tenant}?"))
        await site.admin.until(lambda s: s["promoted_blocks"] == blocks, PATIENCE_SECONDS)


async def test_savings_allowed_values_and_prefixes_outlast_a_restart(board, site):
    traffic = site.traffic
    await traffic.until_counted()
    await site.admin.post("allow", value="A public value")
    await traffic.until_settled()
    await promote_on_an_engine_that_leaves(site, KEPT, DEMOTED)
    kept, demoted = [await row_of(board, site, system) for system in (KEPT, DEMOTED)]
    rules = (await site.admin.get("status"))["rules"]["version"]

    [detector] = [
        child
        for child in psutil.Process().children()
        if "safekv.detector_process" in child.cmdline()
        and any(site.url.endswith(f":{one.laddr.port}") for one in child.net_connections())
    ]
    detector.terminate()
    await expect(board.locator("#outage")).to_contain_text("unreachable")
    await expect(board.locator("#state .badge")).to_have_text("Live", timeout=180_000)
    traffic.results.clear()
    await traffic.until_ready()

    await expect(board.locator("#state")).to_contain_text(rules)
    await expect(board.locator("#allowed")).to_contain_text("A public value")
    await board.reload()
    saved = f"{traffic.tokens['borrowed']:,}"
    await expect(board.locator("#savings strong").last).to_have_text(saved)
    for row in (kept, demoted):
        await expect(row).to_contain_text("is shared once a voter sends it again")
    await expect(await explain(board, KEPT)).to_contain_text("has its votes")

    await demoted.get_by_role("button", name="Demote").click()
    await agree(board, "Demote")
    await expect(board.locator("#feedback")).to_contain_text("is demoted")
    await traffic.send("e", DEMOTED, "demoted")
    await traffic.send("e", KEPT, "cleared")
    await expect(kept.locator(".badge")).to_have_text("Shared")
    assert await traffic.send("z", DEMOTED) == 0
    assert await traffic.send("z", KEPT) == chat_tokens(KEPT)
