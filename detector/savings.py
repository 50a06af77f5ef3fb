"""`GET /v1/savings` and `/v1/savings.csv`: the stored usage of the last days, which are UTC's."""

import asyncio
import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from aiohttp import web
from pydantic import Field

from configs.section import Section
from detector.controls import read_query
from detector.parts import Parts
from detector.spreadsheet import text_cell
from detector.store import USAGE_COLUMNS

PERIOD_DAYS = (1, 7, 30)
MAX_LISTED = 100

Row = dict[str, Any]


class CsvQuery(Section):
    days: Annotated[int, Field(ge=1, le=3660)] = PERIOD_DAYS[-1]


async def answer(parts: Parts, _: web.Request) -> web.Response:
    now = parts.core.clock()
    periods = await asyncio.to_thread(lambda: sum_up(_rows(parts, now, PERIOD_DAYS[-1]), now))
    return web.json_response({"periods": periods})


async def answer_csv(parts: Parts, request: web.Request) -> web.Response:
    days = read_query(request, CsvQuery).days
    text = await asyncio.to_thread(lambda: as_csv(_rows(parts, parts.core.clock(), days)))
    return web.Response(text=text, content_type="text/csv")


def sum_up(rows: list[Row], now: float) -> list[Row]:
    """For each period, the tokens in all, and the tenants and models that borrowed most."""
    periods = []
    for days in PERIOD_DAYS:
        since = _first_day(now, days)
        recent = [row for row in rows if row["day"] >= since]
        tenants = _by(recent, "tenant")
        periods.append(
            {
                "days": days,
                "since": since,
                **{column: sum(one[column] for one in tenants) for column in USAGE_COLUMNS},
                "num_tenants": len(tenants),
                "tenants": tenants[:MAX_LISTED],
                "models": _by(recent, "model")[:MAX_LISTED],
            }
        )
    return periods


def as_csv(rows: Iterable[Row]) -> str:
    """It starts with a byte order mark, without which Excel misreads names that are not ASCII."""
    writer = csv.writer(out := io.StringIO())
    writer.writerow(("day", "tenant", "model", *USAGE_COLUMNS))
    for row in rows:
        names = text_cell(row["tenant"]), text_cell(row["model"])
        writer.writerow((row["day"], *names, *(row[column] for column in USAGE_COLUMNS)))
    return f"\ufeff{out.getvalue()}"


def _rows(parts: Parts, now: float, days: int) -> list[Row]:
    """It waits for the disk. A tenant that the settings do not list goes by its pseudonym."""
    names = parts.tenants.names()
    return [
        row | {"tenant": names.get(str(row["account"]), row["account"])}
        for row in parts.store.usage(_first_day(now, days))
    ]


def _first_day(now: float, days: int) -> str:
    return (datetime.fromtimestamp(now, UTC).date() - timedelta(days - 1)).isoformat()


def _by(rows: list[Row], key: str) -> list[Row]:
    sums = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        sums[row[key]].update({column: row[column] for column in USAGE_COLUMNS})
    ranked = sorted(sums, key=lambda name: (-sums[name]["borrowed_tokens"], name))
    return [{"name": name, **sums[name]} for name in ranked]
