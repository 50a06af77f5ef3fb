"""The dashboard in headless Chromium."""

import asyncio
from contextlib import closing
from urllib.parse import quote

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from safekv.evaluation.rig import BLOCK_SIZE, MODEL, tokenizer
from serving_hooks.hook import Hook
from serving_hooks.settings import HookSettings

pytestmark = pytest.mark.asyncio(loop_scope="session")
expect.set_options(timeout=60_000)

SWITCHES = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = '<img src="icon.svg" onerror="document.title=1"><b>x</b>'


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def browser(chromium):
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=SWITCHES)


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


async def open_board(page, site):
    await page.goto(f"{site.url}/#{quote(site.token)}")
    await expect(page.locator("#board")).to_be_visible()


async def test_the_ratios_match_the_traffic(page, site):
    await open_board(page, site)
    await page.get_by_label("15 min").check()
    for outcome, share, count in [
        ("tier1", "50%", 5),
        ("tier2", "30%", 3),
        ("tier3", "20%", 2),
        ("unwanted", "60%", 15),
        ("shed", "0%", 0),
    ]:
        await expect(page.locator(f"[data-outcome={outcome}] > :not(.swatch)")).to_have_text(
            [share, f"{count} prompts", f"{share} since start"]
        )
    for series in ("tier1", "tier2", "tier3"):
        await expect(page.locator(f"#ratios-over-time i.{series}").first).to_be_visible()
    await expect(page.locator("#ratios-over-time i.unwanted")).to_have_count(0)
    await expect(page.locator("#unjudged-over-time i.unwanted").first).to_be_visible()
    await expect(page.locator("#hits .legend")).to_contain_text(
        f"Borrowed{site.borrowed_tokens}All"
    )
    await expect(page.locator("#rules li b")).to_have_text(["5"])
    version = (await site.rig.admin.get("status"))["rules"]["version"]
    await expect(page.locator("#workers code")).to_have_text([version])
    assert "4111 1111" not in await page.content()

    await page.set_viewport_size({"width": 360, "height": 740})
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_the_history_is_drawn_in_order_and_cut_to_the_range(page, site):
    status = await site.rig.admin.get("status")
    status["history"] = [
        {"seconds_ago": ago, "outcomes": outcomes, "served": {}, "low": None}
        for ago, outcomes in [(60, {"tier1": 4}), (55, {"tier1": 1}), (0, {"tier1": 1, "tier2": 3})]
    ]
    await page.route("**/v1/status", lambda route: route.fulfill(json=status))
    await open_board(page, site)
    await expect(page.locator("[data-outcome=tier1] strong")).to_have_text("66.7%")
    await page.get_by_label("1 min").check()
    await expect(page.locator("[data-outcome=tier1] strong")).to_have_text("40%")
    heights = await page.locator("#ratios-over-time .stack").evaluate_all(
        "stacks => stacks.map(one => [...one.querySelectorAll('i')].map(i => i.style.height))"
    )
    assert heights == [["100%"], *[[]] * 10, ["25%", "75%"]]
    await expect(page.locator("#hits")).to_contain_text("No request was served")


async def test_only_the_admin_token_signs_in(page, site):
    await page.goto(site.url)
    await page.get_by_label("Admin token").fill("not the tökén ☃")
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.get_by_role("alert")).to_contain_text("refused")
    await expect(page.locator("#board")).to_be_hidden()

    await page.get_by_label("Admin token").fill(site.token)
    await page.keyboard.press("Enter")
    await expect(page.locator("#board")).to_be_visible()

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.locator("#board")).to_be_hidden()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_a_token_in_the_link_leaves_the_address_bar_and_survives_a_reload(page, site):
    await open_board(page, site)
    assert await page.evaluate("location.href") == f"{site.url}/"
    await page.reload()
    await expect(page.locator("#board")).to_be_visible()


async def test_an_engines_name_stays_text(page, site):
    await open_board(page, site)
    settings = HookSettings(detector=site.rig.addresses.link, engine_name=MARKUP)
    with closing(await asyncio.to_thread(Hook.start, MODEL, tokenizer(), BLOCK_SIZE, settings)):
        await expect(page.locator("#engines")).to_contain_text(MARKUP)
    await expect(page.locator("#engines :is(img, b)")).to_have_count(0)


async def test_the_mode_and_refused_rules_appear_without_a_reload(page, site):
    await open_board(page, site)
    notices = page.locator("#notices")
    await expect(notices).to_be_empty()
    try:
        site.rules.write_text("version: 1\nrules: [\n")
        await site.rig.admin.post("mode", mode="shadow")
        await expect(notices).to_contain_text(f"{site.rules}:3")
        await expect(notices).to_contain_text("Shadow mode")
        await expect(page.locator("#figures")).to_contain_text("Predicted saving")
    finally:
        site.rules.write_text("version: 1\n")
        await site.rig.admin.post("rules/reload")
        await site.rig.admin.post("mode", mode="live")


async def test_probing_suspension_and_a_failing_audit_log_are_announced(page, site):
    status = await site.rig.admin.get("status")
    status["probing"] |= {"share": 0.4, "is_past": True}
    status["audit"] |= {"enabled": True, "is_failing": True}
    status["suspended"] = ["5f1c0a"]
    await page.route("**/v1/status", lambda route: route.fulfill(json=status))
    await open_board(page, site)
    for words in ("40% of tenants", "suspended for 1 tenant", "audit log cannot be written"):
        await expect(page.locator("#notices")).to_contain_text(words)
    for words in ("31.6%", "5f1c0a"):
        await expect(page.locator("#safeguard")).to_contain_text(words)


async def test_it_says_when_the_detector_is_unreachable_and_recovers(page, site):
    await open_board(page, site)
    await page.context.set_offline(True)
    await expect(page.locator("#notices")).to_contain_text("unreachable")
    await expect(page.locator("#board")).to_have_class("stale")
    await page.context.set_offline(False)
    await expect(page.locator("#notices")).to_be_empty()
    await expect(page.locator("#board")).not_to_have_class("stale")
