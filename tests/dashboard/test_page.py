"""Signing in, the notices and the layout, in headless Chromium."""

import asyncio
import re
from contextlib import closing

import pytest
from playwright.async_api import expect

from safekv.bench.harness.detector import BLOCK_SIZE, MODEL, tokenizer
from serving_hooks.hook import Hook, Reserve
from serving_hooks.settings import HookSettings
from tests.dashboard.steps import poll
from tests.dashboard.traffic import SHOP, chat_tokens, row_of

pytestmark = pytest.mark.asyncio(loop_scope="session")
MARKUP = '<img src="icon.svg" onerror="document.title=1"><b>x</b>'


async def show(board, status):
    """For states that a real detector takes long to reach."""
    await board.route("**/v1/status", lambda route: route.fulfill(json=status))
    await board.reload()


async def test_only_a_right_token_signs_in(page, site):
    await page.goto(site.url)
    await page.get_by_label("Token", exact=True).fill("not the tökén ☃")
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.get_by_role("alert")).to_contain_text("refused")
    await expect(page.locator("#board")).to_be_hidden()

    await page.get_by_label("Token", exact=True).fill(site.token)
    await page.keyboard.press("Enter")
    await page.get_by_label("Request", exact=True).fill("a tenant's text")

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.locator("#board")).to_be_hidden()
    await expect(page.locator("textarea")).to_have_value("")
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_a_token_in_the_link_leaves_the_address_bar_and_survives_a_reload(board, site):
    assert await board.evaluate("location.href") == f"{site.url}/"
    await board.reload()
    await expect(board.locator("#board")).to_be_visible()


async def test_the_history_is_cut_to_the_range_and_its_values_need_no_mouse(board, site):
    status = await site.admin.get("status")
    status["history"] = [
        {
            "seconds_ago": ago,
            "results": {"cleared": first},
            "tiers": [{"tier": 1, "prompts": first}, {"tier": 2, "prompts": second}],
            "served": {},
            "low": None,
        }
        for ago, first, second in [(60, 5, 0), (55, 1, 0), (0, 4, 3)]
    ]
    await show(board, status)
    await board.get_by_label("15 min").check()
    await expect(board.locator("[data-tier='2'] strong")).to_have_text("30%")
    await board.get_by_label("1 min").check()
    await expect(board.locator("[data-tier='2'] strong")).to_have_text("60%")
    heights = await board.locator("#workload-over-time .stack").evaluate_all(
        "stacks => stacks.map(one => [...one.querySelectorAll('i')].map(i => i.style.height))"
    )
    assert heights == [["25%"], *[[]] * 10, ["75%", "25%"]]
    await expect(board.locator("#hits")).to_contain_text("No request was served")

    await board.locator("#workload-over-time summary").press("Enter")
    await board.get_by_label("5 min", exact=True).check()
    newest = board.locator("#workload-over-time tbody tr").first
    await expect(newest).to_be_visible()
    await expect(newest.locator("td")).to_have_text(["now", "0 prompts", "3 prompts", "4 prompts"])


async def test_an_isolated_engine_is_shown_and_its_words_stay_text(board, site):
    settings = HookSettings(detector=site.link, engine_name=MARKUP)
    start = Hook.start, MODEL, tokenizer(), BLOCK_SIZE, settings, Reserve(0, print)
    with closing(await asyncio.to_thread(*start, isolated_because=f"why {MARKUP}")):
        await expect(board.locator("#engines")).to_contain_text(f"Serves isolatedwhy {MARKUP}")
        await expect(board.locator("#notices")).to_contain_text(f"{MARKUP}: why {MARKUP}")
        for width in (320, 700, 1000):
            await board.set_viewport_size({"width": width, "height": 740})
            assert await board.evaluate("document.documentElement.scrollWidth") == width
    await expect(board.locator("#engines :is(img, b), #notices img")).to_have_count(0)


async def test_no_cell_is_cut_off_on_a_small_phone(board):
    await board.set_viewport_size({"width": 320, "height": 640})
    await board.locator("#hits summary").click()
    too_wide = await board.locator("td, .card").evaluate_all(
        "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
    )
    assert too_wide == []


async def test_what_limits_sharing_is_announced(board, site):
    status = await site.admin.get("status")
    status["probing"] |= {"share": 0.4, "is_past": True}
    status["audit"] |= {"enabled": True, "is_failing": True}
    status["voters"]["advice"] = "Run `safekv keys add`"
    status["tiers"][2]["replicas"][0]["calibrated"] = False
    status["tiers"][1]["prompts"] = 0
    status["tiers"][0]["last_error"] = "an old error"
    status["events"]["outdated_frames"] = 3
    status |= {"suspended": ["5f1c0a"], "engines": []}
    await show(board, status | {"state_error": "disk full", "declared_error": "bad TOML"})
    await expect(board.locator("#notices")).to_contain_text("disk full")
    await expect(board.locator("#notices")).not_to_contain_text("old hook")
    status["events"]["outdated_frames"] += 1
    await poll(board)
    for words in (
        *("40% of tenants", "suspended for 1 tenant", "audit log cannot be written", "old hook"),
        *("Run safekv keys add", "No engine is connected", "disk full", "bad TOML"),
    ):
        await expect(board.locator("#notices")).to_contain_text(words)
    await expect(board.locator("#safeguard")).to_contain_text("5f1c0a")
    await expect(board.locator("#state .badge.warn")).to_have_text("No engine")
    await expect(board.locator("#tiers .badge.good")).to_have_count(1)
    await expect(board.locator("#tiers")).to_contain_text("Not calibrated")
    await expect(board.locator("#tiers")).not_to_contain_text("an old error")


async def test_what_does_not_fit_in_the_reserve_is_not_called_shared(board, site):
    settings = HookSettings(detector=site.link, engine_name="cramped")
    start = Hook.start, site.traffic.models[0], tokenizer(), BLOCK_SIZE, settings
    row = await row_of(board, site, SHOP)
    with closing(hook := await asyncio.to_thread(*start, Reserve(0, print))):
        hook.wake = hook.step
        await expect(board.locator("#notices")).to_contain_text(re.compile(r"cramped: \d+ tokens"))
        await expect(board.locator("#engines")).to_contain_text("do not fit")
        await expect(row).to_contain_text(f"0 of {chat_tokens(SHOP)} tokens pinned on every engine")


async def test_an_outage_stays_in_view_until_the_detector_is_back(board):
    await board.context.set_offline(True)
    await expect(board.locator("#board")).to_have_class("stale")
    await board.locator("#workers").scroll_into_view_if_needed()
    await expect(board.get_by_text("The detector is unreachable")).to_be_in_viewport(ratio=1)
    await board.context.set_offline(False)
    await expect(board.locator("#outage")).to_be_empty()
    await expect(board.locator("#board")).not_to_have_class("stale")


async def test_each_link_leads_to_its_place_in_the_manual(board):
    links = await board.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert len(links) > 2
    for link in links:
        await board.goto(link)
        await expect(board.locator(":target" if "#" in link else "h1")).to_be_visible()
