"""`safekv usage`: each tenant's prompt, own-cache and borrowed tokens by day and model."""

import argparse
import csv
import json
import sys
from datetime import date
from typing import Any

from detector.spreadsheet import text_cell
from safekv.commands import remote
from safekv.commands.table import print_table
from safekv.errors import UserError
from safekv.gateway.names import clean_name
from safekv.gateway.settings import GatewaySettings
from safekv.gateway.tenants import Tenants
from safekv.settings import load_settings

_COUNTS = ("prompt_tokens", "own_tokens", "borrowed_tokens")
_COLUMNS = ("day", "tenant", *_COUNTS, "model")
"""New columns come last, for scripts that read the CSV by position."""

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
    recorded = [
        row | {"tenant": row["tenant"] or row["account"]}
        for row in remote.get(arguments, "usage")["usage"]
    ]
    if arguments.tenant is not None:
        try:
            recorded = _of_tenant(
                recorded, clean_name(arguments.tenant), load_settings(arguments.config).gateway
            )
        except ValueError as error:
            raise UserError(error) from None
    rows = [
        {column: row[column] for column in _COLUMNS}
        for row in sorted(recorded, key=lambda row: (row["day"], row["tenant"], row["model"]))
        if arguments.since <= date.fromisoformat(row["day"]) <= arguments.until
    ]
    if arguments.json:
        print(json.dumps({"usage": rows}, indent=2))
    elif arguments.csv:
        _print_csv(rows)
    else:
        _print_table(rows)
    return 0


def _of_tenant(rows: list[Row], name: str, gateway: GatewaySettings) -> list[Row]:
    """The settings, if given, know a group's members and a tenant that only tokens name."""
    if own := [row for row in rows if row["tenant"] == name]:
        return own
    if gateway.salt_secret:
        account = gateway.pseudonym_of(name)
        if own := [row for row in rows if row["account"] == account]:
            return [row | {"tenant": name} if row["tenant"] == account else row for row in own]
        if account in Tenants.load(gateway).names_by_pseudonym():
            return []
    raise ValueError(f"no usage is recorded under {name!r}: check its spelling, or give --config")


def _print_csv(rows: list[Row]) -> None:
    writer = csv.DictWriter(sys.stdout, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow(row | {key: text_cell(row[key]) for key in ("tenant", "model")})


def _print_table(rows: list[Row]) -> None:
    if not rows:
        print("No usage is recorded.")
        return
    totals = {"day": "total", "tenant": "", "model": ""} | {
        name: sum(row[name] for row in rows) for name in _COUNTS
    }
    print_table(
        ("Day", "Tenant", "Model", "Prompt tokens", "Own cache", "Borrowed"),
        (
            (row["day"], row["tenant"], row["model"], *(f"{row[name]:,}" for name in _COUNTS))
            for row in [*rows, totals]
        ),
    )


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("expected a day like 2026-03-01") from None
