"""Each figure on the page equals the count that is made from the replies."""

import csv
import re

import pytest
from playwright.async_api import expect

from scheduler.views.stats import RESULTS
from tests.dashboard.steps import figure, percent
from tests.dashboard.traffic import CARD, DOUBTFUL, FORMULA, NAMED, SHOP, chat_tokens, row_of

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def work_of(page, tier):
    lines = await page.locator(f"[data-tier='{tier}'] li").all_inner_texts()
    return [int(re.sub(r"\D", "", line)) for line in lines]


@pytest.mark.parametrize("range_", ["Since start", "15 min"])
async def test_the_prompts_and_tokens_are_those_of_the_replies(board, site, range_):
    results, tokens = site.traffic.results, site.traffic.tokens
    await board.get_by_label(range_).check()
    for result in (*RESULTS, "unread", "non_voter"):
        await expect(board.locator(f"[data-result={result}] > :not(p)")).to_have_text(
            [str(results[result]), percent(results[result], results.total())]
        )
    assert tokens["own"] and tokens["borrowed"]
    for label, kind in (("Own", "own"), ("Borrowed", "borrowed"), ("All prompt tokens", "prompt")):
        entry = board.locator("#hits .legend > span", has_text=re.compile(f"^{label}"))
        await expect(entry).to_have_text(f"{label}{tokens[kind]:,}")
    live = tokens["prompt"] - tokens["in shadow"]
    await expect(board.locator("#figures strong").first).to_have_text(
        percent(tokens["borrowed"], live)
    )
    assert "4111 1111" not in await board.content()


async def test_each_tiers_work_is_that_of_the_traffic(board, site):
    traffic = site.traffic
    num_prompts = traffic.num_read
    assert await work_of(board, 1) == [num_prompts, traffic.num_voters_chars, 3]
    await expect(board.locator("#rules li")).to_have_text(["payment_card3"])
    (read, chars, stops), (asked, _, upheld) = [await work_of(board, tier) for tier in (2, 3)]
    assert stops + upheld == 4
    assert 2 * len(SHOP) < chars < traffic.num_voters_chars
    assert upheld + 3 <= asked <= read <= num_prompts
    shares = [percent(n, num_prompts) for n in (num_prompts, read, asked)]
    await expect(board.locator("#workload strong")).to_have_text(shares)
    await expect(board.locator("[data-tier='3'] .paper span")).to_have_text(
        [f"{shares[2]} get this far", "SafeKV paper: under 8%"]
    )


async def test_each_prefix_is_one_row_with_the_figures_of_the_replies(board, site):
    traffic = site.traffic
    await expect(board.locator("#prefixes tbody tr")).to_have_count(5)
    assert traffic.saved(NAMED) == 0
    before_card = chat_tokens(CARD, CARD.partition(" Refunds")[0])
    for system, model, state, voters, borrowers, stop in (
        (SHOP, 0, "Shared", 5, "dexy", None),
        (DOUBTFUL, 1, "Shared", 3, [FORMULA], None),
        (NAMED, 0, "Stopped", 4, "", 0),
        (CARD, 0, "Waiting", 2, "", before_card),
        (SHOP[200:], 0, "Waiting", 2, "", None),
    ):
        row, tokens = await row_of(board, site, system, model), chat_tokens(system)
        assert all(traffic.borrowed[system, tenant] == tokens for tenant in borrowers)
        lost = 0 if stop is None else (voters - 1) * (tokens - stop)
        figures = (tokens, voters, len(borrowers), traffic.saved(system), lost)
        await expect(row.locator(".badge")).to_have_text(state)
        await expect(row.locator("td:nth-child(n+3):nth-child(-n+7)")).to_have_text(
            [f"{n:,}" for n in figures]
        )
        if stop is not None:
            await expect(row).to_contain_text(f"stops it at token {stop}:")
    await expect(board.locator("#losses li b").first).to_have_text(f"{3 * chat_tokens(NAMED)}")
    shared = chat_tokens(SHOP), chat_tokens(DOUBTFUL)
    await expect(figure(board, "Promoted").locator("strong")).to_have_text(str(sum(shared) // 16))
    await expect(figure(board, "Pinned").locator("strong")).to_have_text(str(sum(shared)))
    await expect(board.locator("#engines [data-heading=Pinned]")).to_have_text([*map(str, shared)])


async def test_the_savings_and_their_csv_are_those_of_the_replies(board, site):
    traffic, kinds = site.traffic, ("prompt", "own", "borrowed")
    await expect(board.locator("#savings strong").last).to_have_text(
        str(traffic.tokens["borrowed"])
    )
    await expect(board.locator("#savings-detail tbody tr")).to_have_count(len(traffic.usage))
    for name, tokens in traffic.usage.items():
        row = board.locator("#savings-detail tr", has=board.get_by_text(name, exact=True))
        share = percent(tokens["borrowed"], tokens["prompt"])
        await expect(row.locator("td")).to_have_text(
            [name, *(f"{tokens[k]:,}" for k in kinds), share]
        )

    await board.get_by_role("button", name="7 days").click()
    async with board.expect_download() as download:
        await board.get_by_role("button", name="Download CSV").click()
    file = await download.value
    assert file.suggested_filename == "safekv-usage-7d.csv"
    rows = list(csv.DictReader((await file.path()).read_text("utf-8-sig").splitlines()))
    for name, tokens in traffic.usage.items():
        cell = f"'{name}" if name == FORMULA else name
        own = [row for row in rows if cell in (row["tenant"], row["model"])]
        assert {kind: sum(int(row[f"{kind}_tokens"]) for row in own) for kind in kinds} == tokens


async def test_each_figure_names_its_period(board, site):
    status = await site.admin.get("status")
    start = re.compile(r"^since \w")
    await expect(board.locator("#figures .period")).to_have_text([start, "now", "now", start])
    status["history"][0]["seconds_ago"] = 600
    await board.route("**/v1/status", lambda route: route.fulfill(json=status))
    await board.reload()
    await board.get_by_label("5 min", exact=True).check()
    await expect(board.locator("#figures .period")).to_have_text(
        ["last 5 min", "now", "now", start]
    )
    await expect(board.locator("main h2:not(:has(.period))")).to_have_text(
        [
            "Tokens saved",
            "Explain a request",
            "Declared prefixes",
            "Allowed values",
            "Standing demotions",
        ]
    )
