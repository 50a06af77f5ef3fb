"""What the page shows once the detector has started again. That resets counts, so it runs last."""

import psutil
import pytest
from playwright.async_api import expect

from tests.dashboard.steps import agree, explain, figure
from tests.dashboard.traffic import DOUBTFUL, SHOP, chat_tokens, row_of

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_savings_allowed_values_and_prefixes_outlast_a_restart(board, site):
    traffic = site.traffic
    await site.admin.post("allow", value="A public value")
    await traffic.until_settled()
    shop, letters = await row_of(board, site, SHOP), await row_of(board, site, DOUBTFUL, 1)
    rules = (await traffic.until_counted())["rules"]["version"]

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
    await expect(figure(board, "Time to promotion")).to_contain_text("None in this time")
    for row in (shop, letters):
        await expect(row).to_contain_text("is shared once a voter sends it again")
    await expect(await explain(board, SHOP)).to_contain_text("has its votes")

    await letters.get_by_role("button", name="Demote").click()
    await agree(board, "Demote")
    await expect(letters.locator(".badge")).to_have_text("Demoted")
    await traffic.send("e", DOUBTFUL, "demoted", model=1)
    await traffic.send("e", SHOP, "cleared")
    assert await traffic.send("z", DOUBTFUL, model=1) == 0
    assert await traffic.send("z", SHOP) == chat_tokens(SHOP)
    await expect(shop.locator(".badge")).to_have_text("Shared")
