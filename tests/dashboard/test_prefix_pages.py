"""Sorting, filtering and paging 10,000 rows, which are made up: real ones take a minute to send."""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from typing import get_args
from urllib.parse import parse_qsl, urlsplit

import msgspec
import pytest
from playwright.async_api import expect

from detector.prefix_pages import PrefixPages, Query
from scheduler.views.rows import Row, SortKey
from tests.dashboard.steps import poll


@pytest.fixture(scope="module")
def rows():
    draw, rows = random.Random(1), []
    for number in range(10_000):
        row = Row(f"{number:016x}", None, "model", "shared", *draw.choices(range(2, 10**5), k=11))
        if number % 7 == 0:
            row = replace(row, stop_token=0, stopped_by="email", lost_savings=number)
        if number % 4:
            parent = rows[-draw.randint(1, number % 4)]
            row.parent, row.depth = parent.prefix, parent.depth + 1
            parent.branches += 1
        rows.append(row)
    rows[4321].name = "Größe & Co"
    return rows


@pytest.fixture(scope="module")
def pages(rows):
    return PrefixPages(SimpleNamespace(rows=lambda: rows))


@pytest.mark.parametrize("sort", get_args(SortKey))
@pytest.mark.parametrize("ascending", [False, True])
def test_any_order_has_each_row_once_and_under_its_parent(rows, pages, sort, ascending):
    listed = pages.page(Query(sort=sort, ascending=ascending))["prefixes"]
    assert Counter(row.prefix for row in listed) == Counter(row.prefix for row in rows)
    above = {-1: None}
    for row in listed:
        assert row.parent == above[row.depth - 1]
        above[row.depth] = row.prefix
    foremost = min if ascending else max
    assert foremost(getattr(row, sort) for row in listed[:4]) == foremost(
        getattr(row, sort) for row in rows
    )


def test_a_list_is_made_again_only_once_it_is_stale(rows, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now, thread_time=iter(range(100)).__next__)
    monkeypatch.setattr("detector.prefix_pages.time", clock)
    pages, totals = PrefixPages(SimpleNamespace(rows=lambda: rows[: 4 * (now + 1)])), []
    for now in (0, 19, 20, 21):
        if now == 21:
            pages.forget()
        totals.append(pages.page(Query())["total"])
    assert totals == [4, 4, 84, 88]


@pytest.mark.asyncio(loop_scope="session")
async def test_the_page_holds_twenty_rows_of_them_at_a_time(board, pages):
    def answer(route):
        query = Query.model_validate(dict(parse_qsl(urlsplit(route.request.url).query)))
        return route.fulfill(body=msgspec.json.encode(pages.page(query)))

    async def expect_rows(**query):
        wanted = pages.page(Query(limit=20, **query))["prefixes"]
        ids = board.locator("#prefixes td:first-child code")
        await expect(ids).to_have_text([row.prefix for row in wanted])
        return wanted

    await board.route("**/v1/prefixes*", answer)
    await board.get_by_role("button", name="Saved").click()
    first = (await expect_rows(sort="saved_tokens"))[0]
    await board.get_by_role("button", name="Next").click()
    await expect_rows(sort="saved_tokens", offset=20)
    await expect(board.locator("#pager")).to_contain_text("21\u201340 of 10,000")
    await expect(board.get_by_role("button", name="Next")).to_be_focused()
    await board.get_by_role("button", name="Previous").click()
    await expect_rows(sort="saved_tokens")
    await board.locator("[aria-expanded]").first.click()
    await expect(board.locator("#pager")).to_contain_text("of 9,997")
    await expect_rows(sort="saved_tokens", folded=first.prefix)

    await board.get_by_label("State", exact=True).select_option("stopped")
    await expect(board.locator("#pager")).to_contain_text("of 1,429")
    await expect(board.locator("#losses li b").first).to_have_text("9,996")
    await board.get_by_label("State", exact=True).select_option("")
    await board.get_by_label("Find a prefix").fill(" GRÖSSE & ")
    await expect(board.locator("#prefixes td b")).to_have_text(["Größe & Co"])
    await expect(board.locator("#prefixes tbody tr")).to_have_count(1)


@pytest.mark.asyncio(loop_scope="session")
async def test_the_focus_stays_with_its_row_and_a_missed_row_names_what_it_leaves(board, rows):
    missed = replace(rows[0], prefix="f" * 16, state="missed", leaves="<b>agent", leaves_at=1280)
    page = {"prefixes": [*rows[:5], missed], "total": 6, "states": {}, "most_lost": []}
    await board.route("**/v1/prefixes*", lambda r: r.fulfill(body=msgspec.json.encode(page)))
    await poll(board)
    await expect(board.locator("#prefixes")).to_contain_text("Leaves “<b>agent” at token 1,280")
    button = board.get_by_role("button", name=f"Demote {rows[1].prefix}")
    await button.focus()
    for order in ([4, 3, 2, 1, 0], [1, 4], [0, 2, 3, 1]):
        page["prefixes"] = [rows[n] for n in order]
        await poll(board)
        ids = board.locator("#prefixes td:first-child code")
        await expect(ids).to_have_text([rows[n].prefix for n in order])
        await expect(button).to_be_focused()
