"""`safekv usage`: each tenant's prompt, own-cache and borrowed tokens by day, for billing."""

import argparse
import csv
import json
import sys
from datetime import date
from typing import Any

from rich.console import Console
from rich.table import Table

from safekv.commands import remote
from safekv.errors import UserError
from safekv.gateway.names import clean_name
from safekv.gateway.settings import GatewaySettings
from safekv.gateway.tenants import Tenants
from safekv.gateway.upstream_check import CHECK_PSEUDONYM
from safekv.settings import load_settings

_COUNTS = ("prompt_tokens", "own_tokens", "borrowed_tokens")
_FORMULA_STARTS = ("=", "+", "-", "@")

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tenant", metavar="NAME", help="only this tenant, or its whole group")
    parser.add_argument(
        "--since", type=_day, default=date.min, metavar="DAY", help="the first day, in UTC"
    )
    parser.add_argument(
        "--until", type=_day, default=date.max, metavar="DAY", help="the last day, in UTC"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON instead of a table")
    formats.add_argument("--csv", action="store_true", help="print CSV instead of a table")
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        names = _names(load_settings(arguments.config).gateway, arguments.tenant)
    except ValueError as error:
        raise UserError(error) from None
    rows = [
        {"day": row["day"], "tenant": names.get(row["account"], row["account"])}
        | {count: row[count] for count in _COUNTS}
        for row in remote.get(arguments, "usage")["usage"]
        if (row["account"] in names if arguments.tenant else row["account"] != CHECK_PSEUDONYM)
        and arguments.since <= date.fromisoformat(row["day"]) <= arguments.until
    ]
    rows.sort(key=lambda row: (row["day"], row["tenant"]))
    if arguments.json:
        print(json.dumps({"usage": rows}, indent=2))
    elif arguments.csv:
        _print_csv(rows)
    else:
        _print_table(rows)
    return 0


def _names(gateway: GatewaySettings, tenant: str | None) -> dict[str, str]:
    """By pseudonym: those of all known tenants, or that of `tenant` alone."""
    tenants = Tenants.load(gateway)
    names = tenants.names_by_pseudonym()
    if tenant is None:
        return names
    name = tenants.named(clean_name(tenant)).name
    if (account := gateway.pseudonym_of(name)) not in names and not (gateway.jwt or gateway.proxy):
        raise UserError(f"no tenant is named {name!r}: `safekv keys list` shows them")
    return {account: names.get(account, name)}


def _print_csv(rows: list[Row]) -> None:
    writer = csv.DictWriter(sys.stdout, ("day", "tenant", *_COUNTS), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        # A spreadsheet would run such a name as a formula.
        quote = "'" if row["tenant"].startswith(_FORMULA_STARTS) else ""
        writer.writerow(row | {"tenant": quote + row["tenant"]})


def _print_table(rows: list[Row]) -> None:
    if not rows:
        print("No usage is recorded.")
        return
    table = Table("day", box=None, show_footer=True)
    table.add_column("tenant", "total", overflow="fold")
    for heading, count in zip(("prompt tokens", "own cache", "borrowed"), _COUNTS, strict=True):
        table.add_column(heading, f"{sum(row[count] for row in rows):,}", justify="right")
    for row in rows:
        table.add_row(row["day"], row["tenant"], *(f"{row[count]:,}" for count in _COUNTS))
    Console(markup=False, emoji=False, highlight=False, width=120).print(table)


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("expected a day like 2026-03-01") from None
