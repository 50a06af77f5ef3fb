"""Mending false alarms on the page, and what the audit log then says. The tests run in order."""

import json
from pathlib import Path

import pytest
from playwright.async_api import expect

from safekv.bench.harness.detector import chat
from tests.dashboard.steps import agree, explain, poll
from tests.dashboard.traffic import DESK, FORMULA, SHOP, chat_tokens, id_of, messages, row_of

pytestmark = pytest.mark.asyncio(loop_scope="session")
VALUES = ["desk@acme-boots.com", "4111 1111 1111 1111", "Margaret Ellison"]
AGENT = "You are a coding agent. " + "Read the code first, and keep each change small. " * 30


async def test_all_flagged_values_are_marked_and_allowing_them_shares_the_prompt(
    board, site, command
):
    traffic, marks = site.traffic, board.locator("#findings mark")
    answer = await explain(board, DESK)
    await expect(marks).to_have_text(VALUES)
    await expect(answer).to_contain_text("No voter has had what follows cleared")
    for tenant in "abc":
        await traffic.send(tenant, DESK, "stopped")
    await expect(answer).to_contain_text("(email) stopped voters' prompts there")
    assert await traffic.send("x", DESK) < chat_tokens(DESK)

    for number, value in enumerate(VALUES, 1):
        await board.get_by_role("button", name=f"Allow {value}").click()
        await agree(board, "Allow")
        await expect(marks).to_have_text(VALUES[number:])
    await traffic.until_engines_know()
    assert await traffic.send("y", DESK) == chat_tokens(DESK)
    await expect(answer).to_contain_text(f"May borrow {chat_tokens(DESK)} of")
    state = (await row_of(board, site, DESK)).locator("[data-heading=State]")
    await expect(state).to_have_text("Shared")
    assert (await command("explain", "--text", DESK, "--json"))["findings"] == []

    await board.get_by_role("button", name=f"Remove {VALUES[2]}").click()
    await expect(marks).to_have_text(VALUES[2:])
    await expect(board.locator("#allowed tbody tr")).to_contain_text(VALUES[1::-1])
    await traffic.until_engines_know()
    assert await traffic.send("z", DESK) < chat_tokens(DESK)
    await expect(state).to_contain_text("stops it at token")

    await board.get_by_label("Request", exact=True).fill("Another text")
    await expect(board.locator(":is(#explanation, #findings) > *")).to_have_count(0)


async def test_a_missed_opening_is_listed_until_its_request_is_declared(board, site):
    traffic, missed = site.traffic, board.locator("#prefixes tr", has_text="Missed")
    assert [await traffic.send(tenant, AGENT, model=1) for tenant in "xyz"] == [0, 0, 0]
    length = chat_tokens(AGENT) // 64 * 64
    await expect(missed.locator("td:nth-child(n+3):nth-child(-n+7)")).to_have_text(
        [str(n) for n in (length, 3, 0, 0, 2 * length)]
    )
    await expect(missed.get_by_role("button")).to_have_count(0)
    await expect(board.locator("#losses li").first).to_contain_text(f"loses {length} tokens")

    await explain(board, json.dumps({"messages": messages(AGENT, "My own question")}))
    await board.get_by_role("button", name="Declare this request").click()
    await board.keyboard.type("agent\n")
    await expect(board.locator("#declared td")).to_contain_text(["agent", "2 of 2"])
    await expect(missed).to_have_count(0)
    for model in (0, 1):
        assert await traffic.send(FORMULA, AGENT, model=model) == chat_tokens(AGENT)
    row = await row_of(board, site, AGENT)
    await expect(row.locator("[data-heading=Saved]")).to_have_text(str(chat_tokens(AGENT)))

    # Voters' prompts that go on to a stop leave the row as it is.
    before = await id_of(site, AGENT)
    for tenant in "ab":
        await traffic.send(tenant, f"{AGENT}{SHOP} Write to eve@acme-boots.com. {SHOP}", "stopped")
    await poll(board)
    await expect(board.locator("#prefixes tr", has_text="stops it at token 3")).to_have_count(1)
    await expect(row.locator("[data-heading=State]")).to_have_text("Shared")
    assert await id_of(site, AGENT) == before


async def test_a_row_that_is_demoted_part_way_says_so_and_can_be_demoted_whole(board, site):
    traffic, row = site.traffic, await row_of(board, site, AGENT)
    opening = {"token_ids": chat(AGENT, "?")[160:200], "start": 160}
    first = await site.admin.post("demote", openings=[opening])
    await traffic.until_engines_know()
    assert await traffic.send("x", AGENT) == 160
    await expect(row).to_contain_text(f"Partly sharedDemoted from token 160, by {first['id']}")
    await expect(row.get_by_role("button")).to_have_text(["Name", "Demote", "Lift"])

    await row.get_by_role("button", name="Demote").click()
    await agree(board, "Demote")
    await expect(board.locator("#feedback li").first).to_have_text("agent: 160 tokens")
    await expect(board.locator("#standing p").first).to_have_text("agent")
    await expect(row.locator(":focus")).to_have_count(1)
    await traffic.until_engines_know()
    assert await traffic.send("y", AGENT) == 0
    for demotion in (await site.admin.get("demotions"))["demotions"]:
        await site.admin.post("lift", id=demotion["id"])

    await board.get_by_role("button", name="Remove agent").click()
    await agree(board, "Remove")
    await expect(board.locator("#declared")).to_have_text("No prefix is declared")
    await traffic.until_counted()


async def test_the_log_says_who_gave_each_order_and_holds_no_value(site, command):
    orders = (await command("audit", "report", "--json"))["orders"]
    first = next(n for n, one in enumerate(orders) if one["kind"] == "allow")
    assert [(one["kind"], one.get("by")) for one in orders[first:]] == [
        *[("allow", "ada"), ("rules", "ada")] * 3,
        *[("disallow", "ada"), ("rules", "ada"), ("declare", "ada")],
        *[("demotion", "admin"), ("demotion", "ada"), ("lift", "admin"), ("lift", "admin")],
        ("undeclare", "ada"),
    ]
    assert "by" not in orders[0]
    listed = {one["id"] for one in (await site.admin.get("allowed"))["allowed"]}
    assert listed == {orders[first]["value"], orders[first + 2]["value"]}
    assert "name=agent" in await command("audit", "report")
    log = "".join(path.read_text() for path in Path(site.config).parent.glob("audit/*"))
    assert not any(value in log for value in VALUES)


async def test_a_tenants_report_has_its_loans_under_the_ids_of_the_list(site, command):
    shop = await id_of(site, SHOP)
    for tenant in ("x", "y", FORMULA, "a"):
        report = await command("audit", "report", tenant, "--json")
        borrowed = sum(16 * loan["blocks"] * loan["count"] for loan in report["borrowed"])
        assert (report["loans"], borrowed) == ([], site.traffic.usage[tenant]["borrowed"])
        assert borrowed
        assert shop in [one["prefix"] for one in report["votes" if tenant == "a" else "borrowed"]]
        assert bool(report["votes"]) == (tenant == "a")
    printed = await command("audit", "report", FORMULA)
    assert f"Nobody borrowed from {FORMULA!r}" in printed
    assert "(agent)" in printed
