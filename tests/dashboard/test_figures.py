"""Each figure on the page equals the count that is made from the replies."""

import re

import pytest
from playwright.async_api import expect

from scheduler.views.stats import RESULTS
from tests.dashboard.traffic import CARD, DOUBTFUL, NAMED, SHOP, chat_tokens, row_of

pytestmark = pytest.mark.asyncio(loop_scope="session")


def percent(part, whole):
    return f"{int(1000 * part / whole + 0.5) / 10:g}%"


async def work_of(page, tier):
    lines = await page.locator(f"[data-tier='{tier}'] li").all_inner_texts()
    return [int(re.sub(r"\D", "", line)) for line in lines]


@pytest.mark.parametrize("range_", ["Since start", "15 min"])
async def test_the_prompts_and_tokens_are_those_of_the_replies(board, site, range_):
    results, tokens = site.traffic.results, site.traffic.tokens
    await board.get_by_label(range_).check()
    for result in (*RESULTS, "non_voter"):
        await expect(board.locator(f"[data-result={result}] > :not(p)")).to_have_text(
            [str(results[result]), percent(results[result], results.total())]
        )
    assert tokens["own"] and tokens["borrowed"]
    for label, kind in (("Own", "own"), ("Borrowed", "borrowed"), ("All prompt tokens", "prompt")):
        figure = board.locator("#hits .legend > span", has_text=re.compile(f"^{label}"))
        await expect(figure).to_have_text(f"{label}{tokens[kind]:,}")
    live = tokens["prompt"] - tokens["in shadow"]
    await expect(board.locator("#figures strong").first).to_have_text(
        percent(tokens["borrowed"], live)
    )
    assert "4111 1111" not in await board.content()


async def test_each_tiers_work_is_that_of_the_traffic(board, site):
    traffic = site.traffic
    num_prompts = traffic.results.total() - traffic.results["non_voter"]
    assert await work_of(board, 1) == [num_prompts, traffic.num_voters_chars, 3]
    await expect(board.locator("#rules li")).to_have_text(["payment_card3"])
    # Once a stop leaves too few voters, the other copies of that text need no reading.
    (read, chars, stops), (asked, _, upheld) = [await work_of(board, tier) for tier in (2, 3)]
    assert 1 <= stops + upheld <= 4
    assert read == traffic.results["cleared"] + stops + upheld
    assert 2 * len(SHOP) < chars < traffic.num_voters_chars
    assert 3 <= asked <= read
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
    for system, state, voters, borrowers, stop in (
        (SHOP, "Shared", 5, "dexy", None),
        (DOUBTFUL, "Shared", 3, "", None),
        (NAMED, "Stopped", 4, "", 0),
        (CARD, "Waiting for votes", 2, "", before_card),
        (SHOP[200:], "Waiting for votes", 2, "", None),
    ):
        row, tokens = await row_of(board, site, system), chat_tokens(system)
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
    blocks = (chat_tokens(SHOP) + chat_tokens(DOUBTFUL)) // 16
    await expect(board.locator("#figures strong").nth(2)).to_have_text(str(blocks))
