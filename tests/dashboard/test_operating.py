"""The page's controls, judged by the replies. They change counts, so test_figures.py runs first."""

import asyncio
import json

import httpx
import pytest
from playwright.async_api import expect

from safekv.cli import main
from tests.dashboard.test_figures import percent
from tests.dashboard.traffic import (
    CARD,
    DOUBTFUL,
    NAMED,
    PATIENCE_SECONDS,
    SHOP,
    chat_tokens,
    id_of,
    messages,
    row_of,
)

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def agree(board, verb):
    await board.get_by_role("dialog").get_by_role("button", name=verb).click()


async def until_engine_knows(site):
    """An order is with the engine once a later heartbeat has come back."""
    for is_old in (True, False):
        await site.admin.until(
            lambda status, is_old=is_old: (status["engines"][0]["silent_seconds"] > 0.4) == is_old,
            PATIENCE_SECONDS,
        )


async def explain(board, request, tenant=""):
    await board.get_by_label("Request", exact=True).fill(request)
    await board.get_by_label("Tenant", exact=True).fill(tenant)
    await board.get_by_role("button", name="Explain").click()
    return board.locator("#explanation")


async def test_the_box_foretells_the_reply_and_counts_nothing(board, site):
    before = await site.admin.get("status")
    for request, tenant, words in (
        (NAMED, "y", "y has the policy borrows.May borrow 0 of"),
        (NAMED, "", "stopped voters' prompts there"),
        (json.dumps({"messages": messages(CARD, "?")}), "c", "needs 3 voters, and has 2"),
        (DOUBTFUL, "a", "needs 3 besides itself"),
        (f"New. {SHOP}", "zz", "do not list"),
        ('{"messages": [', "", "not valid JSON at line 1"),
    ):
        await expect(await explain(board, request, tenant)).to_contain_text(words)
    after = await site.admin.get("status")
    assert [after[key] == before[key] for key in ("held_bytes", "results")] == [True, True]

    answer = await explain(board, json.dumps({"messages": messages(SHOP, "z?")}), "z")
    await expect(answer).to_contain_text(f"May borrow {await site.traffic.send('z', SHOP)} of")
    await answer.get_by_role("button").click()
    await expect(board.locator("#prefixes tbody tr")).to_contain_text([await id_of(site, SHOP)])
    await expect(board.locator("#prefixes tbody tr")).to_have_count(1)


async def test_shadow_mode_predicts_from_its_own_traffic_and_live_needs_a_confirmation(board, site):
    mode = board.get_by_role("group", name="Mode")
    await mode.get_by_role("button", name="Shadow").click()
    await expect(board.locator("#state .badge")).to_have_text("Shadow mode")
    await until_engine_knows(site)
    assert await site.traffic.send("x", DOUBTFUL, in_shadow=True) == 0
    predicted = percent(chat_tokens(DOUBTFUL), site.traffic.tokens["in shadow"])
    await expect(board.locator("#figures .card").first).to_contain_text(
        f"Predicted saving{predicted}"
    )

    await mode.get_by_role("button", name="Live").click()
    await agree(board, "Cancel")
    assert (await site.admin.get("status"))["mode"] == "shadow"
    await mode.get_by_role("button", name="Live").click()
    await agree(board, "Switch")
    await expect(board.locator("#state .badge")).to_have_text("Live")
    await until_engine_knows(site)
    assert await site.traffic.send("y", DOUBTFUL) == chat_tokens(DOUBTFUL)


async def test_a_prefix_is_named_demoted_and_lifted(board, site, capsys, monkeypatch):
    row, name = await row_of(board, site, DOUBTFUL), "<b>letters</b>"
    await row.get_by_role("button", name="Name").click()
    await board.keyboard.type(f"{name}\n")
    await row.get_by_role("button", name=f"Demote {name}").click()
    await expect(board.get_by_role("dialog")).to_contain_text(f"Demote {name}?")
    await agree(board, "Demote")
    await expect(row.locator(".badge")).to_have_text("Demoted")
    await expect(board.locator("#demotions li")).to_have_text(["By an operator1"])
    await until_engine_knows(site)
    assert await site.traffic.send("z", DOUBTFUL) == 0
    assert await site.traffic.send("y", SHOP) == chat_tokens(SHOP)
    await site.traffic.until_counted()

    async def status(*words):
        assert await asyncio.to_thread(main, ["status", "--admin", site.url, *words]) == 0
        return capsys.readouterr().out

    monkeypatch.setenv("SAFEKV_ADMIN_TOKEN", site.token)
    await status("--name", await id_of(site, SHOP), " the\nshop ")
    rows = json.loads(await status("--prefixes", "--json"))["prefixes"]
    await expect(board.locator("#prefixes td:first-child p:first-child")).to_have_text(
        [row["name"] or row["prefix"] for row in rows]
    )
    assert rows[0]["name"] == "the shop"
    assert (await status("--prefixes", "--state", "Demoted")).split("\n")[1].split()[1] == name
    assert f"{site.traffic.results['non_voter']} not a voter's" in await status()

    await board.locator("#standing tr", has_text=name).get_by_role("button").click()
    await agree(board, "Lift")
    await expect(board.locator("#standing")).to_have_text("No demotion stands")
    await expect(row.locator(".badge")).not_to_have_text("Demoted")


async def test_a_tier_is_scaled_and_refused_rules_are_shown(board, site):
    await board.get_by_role("button", name="Add a replica of Tier 1").click()
    await expect(board.locator("#workers .tier1")).to_have_count(2)
    await board.get_by_role("button", name="Remove a replica of Tier 1").click()
    await expect(board.locator("#workers .tier1")).to_have_count(1)

    for rules, words in (("rules: [\n", f"{site.rules}:3"), ("", "The rules have not changed")):
        site.rules.write_text(f"version: 1\n{rules}")
        await board.get_by_role("button", name="Reload rules").click()
        await agree(board, "Reload")
        await expect(board.locator("#feedback")).to_contain_text(words)
        await expect(board.locator("#notices .bad")).to_have_count(int(bool(rules)))


async def test_the_read_token_sees_the_rows_and_has_no_controls(page, site):
    await page.goto(f"{site.url}/#{site.read_token}")
    await expect(page.locator("#prefixes tbody tr")).to_have_count(5)
    await expect(page.locator("button:visible:not(.plain, .link)")).to_have_text(["Sign out"])
    headers = {"Authorization": f"Bearer {site.read_token}"}
    async with httpx.AsyncClient(base_url=site.url, headers=headers, trust_env=False) as client:
        for route in ("explain", "name"):
            reply = await client.post(f"/v1/{route}", json={"request": SHOP})
            assert (reply.status_code, "not the read token" in reply.text) == (401, True)
        reply = await client.get("/v1/prefixes?limit=0")
        assert (reply.status_code, reply.json()["error"].split(":")[0]) == (400, "limit")
