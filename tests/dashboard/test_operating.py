"""The page's controls, judged by the replies. They change counts, so test_figures.py runs first."""

import json
import re
from functools import partial

import httpx
import pytest
from playwright.async_api import expect

from safekv.errors import UserError
from tests.dashboard.steps import agree, explain, figure, percent, poll
from tests.dashboard.traffic import (
    CARD,
    DOUBTFUL,
    FORMULA,
    NAMED,
    SHOP,
    chat_tokens,
    id_of,
    messages,
    row_of,
)
from tiers.validator.client import FAILURES_TO_TRIP

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_box_foretells_the_reply_and_counts_nothing(board, site):
    before = await site.admin.get("status")
    for request, tenant, words in (
        (NAMED, "y", "y has the policy borrows.May borrow 0 of"),
        (NAMED, "", "stopped voters' prompts there"),
        (json.dumps({"messages": messages(CARD, "?")}), "c", "needs 3 voters, and has 2"),
        (f"New. {SHOP}", "zz", "do not list"),
        ('{"messages": [', "", "not valid JSON at line 1"),
        (" \n", "", "Paste a request first."),
        (SHOP, "\x01", "No answer"),
    ):
        await expect(await explain(board, request, tenant)).to_contain_text(words)
    after = await site.admin.get("status")
    assert [after[key] == before[key] for key in ("held_bytes", "results")] == [True, True]

    answer = await explain(board, json.dumps({"messages": messages(SHOP, "z?")}), "z")
    await expect(answer).to_contain_text(f"May borrow {await site.traffic.send('z', SHOP)} of")
    await answer.get_by_role("button").first.click()
    await expect(board.locator("#prefixes tbody tr")).to_contain_text([await id_of(site, SHOP)])
    await expect(board.locator("#prefixes tbody tr")).to_have_count(1)


async def test_shadow_mode_predicts_from_its_own_traffic_and_live_needs_a_confirmation(board, site):
    mode = board.get_by_role("group", name="Mode")
    await mode.get_by_role("button", name="Shadow").click()
    await expect(board.locator("#state .badge")).to_have_text("Shadow mode")
    await site.traffic.until_engines_know()
    assert await site.traffic.send("x", DOUBTFUL, model=1, in_shadow=True) == 0
    predicted = percent(chat_tokens(DOUBTFUL), site.traffic.tokens["in shadow"])
    await expect(figure(board, "Predicted saving").locator("strong")).to_have_text(predicted)
    await expect((await row_of(board, site, SHOP)).locator(".badge")).to_have_text(
        "Shared when live"
    )

    await mode.get_by_role("button", name="Off").click()
    await expect(board.locator("#state .badge")).to_have_text("Sharing off")
    await site.traffic.until_engines_know()
    assert await site.traffic.send("e", f"Off. {SHOP}", "unread") == 0
    await expect(board.locator("[data-result=unread] b")).to_have_text("1")
    await expect(board.locator("#results .legend b")).to_have_text(
        str(site.traffic.results.total())
    )

    await mode.get_by_role("button", name="Live").click()
    await agree(board, "Cancel")
    assert (await site.admin.get("status"))["mode"] == "off"
    await mode.get_by_role("button", name="Live").click()
    await agree(board, "Switch")
    await expect(board.locator("#state .badge")).to_have_text("Live")
    await site.traffic.until_engines_know()
    assert await site.traffic.send("y", DOUBTFUL, model=1) == chat_tokens(DOUBTFUL)


async def test_a_prefix_is_named_demoted_and_lifted(board, site, command):
    row, name = await row_of(board, site, DOUBTFUL, 1), "<b>letters</b>"
    await row.get_by_role("button", name="Name").click()
    await board.keyboard.type(f"{name}\n")
    await row.get_by_role("button", name=f"Demote {name}").click()
    await expect(board.get_by_role("dialog")).to_contain_text(f"Demote {name}?")
    await agree(board, "Demote")
    await expect(board.locator("#feedback li")).to_have_text(
        [f"{name}: {chat_tokens(DOUBTFUL)} tokens"]
    )
    await expect(row.locator(".badge")).to_have_text("Demoted")
    await expect(board.locator("#demotions li")).to_have_text(["By an operator1"])
    await site.traffic.until_engines_know()
    assert await site.traffic.send("z", DOUBTFUL, model=1) == 0
    assert await site.traffic.send(FORMULA, SHOP) == chat_tokens(SHOP)
    await site.traffic.until_counted()

    status = partial(command, "status")
    await status("--name", await id_of(site, SHOP), " the\nshop ")
    rows = (await status("--prefixes", "--json"))["prefixes"]
    await poll(board)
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

    before = (await site.admin.get("status"))["tiers"][0]["chars"]
    site.rules.write_text("version: 1\nrules: [\n")
    await board.get_by_role("button", name="Reload rules").click()
    await agree(board, "Reload")
    for place in ("#feedback", "#notices"):
        await expect(board.locator(f"{place} .bad")).to_contain_text(f"{site.rules}:3")
    site.rules.write_text("version: 1\nrules: [{id: bird, keywords: [heron]}]\n")
    version = (await site.admin.post("rules/reload"))["version"]
    await site.traffic.until_settled()
    await poll(board)
    await expect(board.locator("#state")).to_contain_text(version)
    await expect(board.locator(":is(#feedback, #notices) .bad")).to_have_count(0)
    await expect(board.locator("[data-tier='1']")).to_contain_text(f"{before:,} characters")


async def test_a_failing_tier_3_shows_its_cause_until_it_answers_again(board, site):
    site.llm.is_down = True
    for _ in range(FAILURES_TO_TRIP):
        [prompt] = (await site.admin.post("findings", request=DOUBTFUL))["prompts"]
        assert prompt["findings"][0]["reason"].startswith("doubt:")
    for place in ("#tiers", "#notices"):
        await expect(board.locator(place)).to_contain_text(re.compile("keeps failing.*503"))
    site.llm.is_down = False
    await explain(board, DOUBTFUL)
    await expect(board.locator("#findings")).to_contain_text("The tiers flag nothing")
    await expect(board.locator("body")).not_to_contain_text("keeps failing")


@pytest.mark.parametrize(
    ("route", "body", "error"),
    [
        ("findings", {"request": " "}, "`request` is blank"),
        ("findings", {}, "`request` is required"),
        ("allow", {"value": "\u200b "}, "`value` is blank, or is not text"),
        ("allow", {"value": "a" * 1001}, "`value` may have 1,000 characters"),
        ("allow", {"value": "\ud83d"}, "the body is not valid JSON"),
        ("disallow", {"id": "none"}, "no allowed value has this id"),
        ("mode", {"mode": "on"}, "`mode` should be 'live', 'shadow' or 'off'"),
        ("demote", {}, "give exactly one of `prefix`, `tenant`, `all` and `openings`"),
    ],
)
async def test_a_bad_body_is_refused_in_plain_words(site, route, body, error):
    with pytest.raises(UserError) as refusal:
        await site.admin.post(route, **body)
    assert str(refusal.value) == error


async def test_the_read_token_sees_the_rows_and_has_no_controls(page, site):
    await page.goto(f"{site.url}/#{site.read_token}")
    await expect(page.locator("#prefixes tbody tr")).to_have_count(5)
    await expect(page.locator("button:visible:not(.plain, .link, .savings *)")).to_have_text(
        ["Sign out", "Download CSV"]
    )
    headers = {"Authorization": f"Bearer {site.read_token}"}
    async with httpx.AsyncClient(base_url=site.url, headers=headers, trust_env=False) as client:
        assert (await client.get("/v1/allowed")).status_code == 401
        for route in ("explain", "findings", "name", "allow"):
            reply = await client.post(f"/v1/{route}", json={"request": SHOP})
            assert (reply.status_code, "not the read token" in reply.text) == (401, True)
        reply = await client.get("/v1/prefixes?limit=0")
        assert (reply.status_code, reply.json()["error"].split()[0]) == (400, "`limit`")
