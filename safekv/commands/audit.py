"""`safekv audit`: check that the audit log is whole, or ask it who borrowed from a tenant."""

import argparse
import json
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from pydantic import SecretStr
from rich.console import Console
from rich.table import Table

from detector.evidence.chain import Head
from detector.evidence.reader import Reader, Record
from detector.store import FILE_NAME, SqliteStore, StoreError
from safekv.commands.options import add_config, add_json
from safekv.errors import UserError
from safekv.gateway.names import clean_name
from safekv.gateway.settings import GatewaySettings
from safekv.gateway.tenants import Tenants
from safekv.settings import Settings, load_settings

_MAX_FAULTS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    verify = actions.add_parser("verify", help="find edited, removed and reordered records")
    report = actions.add_parser("report", help="show who borrowed from a tenant, and when")
    report.add_argument("tenant", help="the lender")
    for flag in ("--since", "--until"):
        report.add_argument(flag, type=_moment, metavar="TIME", help="ISO 8601; UTC unless it says")
    for subparser, action in ((verify, _verify), (report, _report)):
        subparser.set_defaults(action=action)
        subparser.add_argument("--head", help="a head saved earlier, to find a cut tail")
        add_config(subparser)
        add_json(subparser)


def run(arguments: argparse.Namespace) -> int:
    settings = load_settings(arguments.config)
    audit = settings.detector.audit
    if audit.folder is None:
        raise UserError("detector.audit.folder is not set; name the settings file with --config")
    try:
        saved_head = None if arguments.head is None else Head.parse(arguments.head)
        reader = Reader(audit.folder, audit.key_bytes, saved_head)
        arguments.action(reader, settings, arguments)
    except (ValueError, StoreError, PermissionError, IsADirectoryError) as error:
        raise UserError(error) from None
    for fault in reader.faults[:_MAX_FAULTS_SHOWN]:
        print(f"safekv: {fault}", file=sys.stderr)
    return 1 if reader.faults else 0


def _verify(reader: Reader, _: Settings, arguments: argparse.Namespace) -> None:
    num_records, gaps = 0, []
    for record in reader:
        num_records += 1
        if record["kind"] == "gap":
            gaps.append(_gap(record))
    if arguments.json:
        head = None if reader.faults else str(reader.head)
        found = {"records": num_records, "head": head, "gaps": gaps, "faults": reader.faults}
        print(json.dumps({"intact": not reader.faults, **found}, indent=2))
        return
    _print_gaps(gaps)
    if reader.faults:
        print(f"The log is NOT intact. Faults: {len(reader.faults):,}.")
    else:
        print(f"The log is intact: {num_records:,} records.\nHead: {reader.head}")


def _report(reader: Reader, settings: Settings, arguments: argparse.Namespace) -> None:
    gateway = _with_salt_secret(settings)
    names = Tenants.load(gateway).names_by_pseudonym()
    lender = gateway.pseudonym_of(clean_name(arguments.tenant))
    if lender not in names:
        print(f"{arguments.tenant!r} is not a listed tenant: check its spelling.", file=sys.stderr)
    loans, gaps = [], []
    for record in reader:
        moment = _moment(record["time"])
        if moment < (arguments.since or moment):
            continue
        # A gap is marked after the records that it stands for, so one past `--until` may count.
        if record["kind"] == "gap":
            gaps.append(_gap(record))
        elif (
            record["kind"] == "loan"
            and record["lender"] == lender
            and moment <= (arguments.until or moment)
        ):
            borrower = names.get(record["borrower"], record["borrower"])
            details = {key: record.get(key) for key in ("count", "blocks", "prefix", "engine")}
            loans.append({"time": record["time"], "borrower": borrower, **details})
    if arguments.json:
        found = {"loans": loans, "gaps": gaps, "intact": not reader.faults}
        print(json.dumps({"tenant": arguments.tenant, **found}, indent=2))
    else:
        _print_borrowers(arguments.tenant, loans)
        _print_gaps(gaps)


def _with_salt_secret(settings: Settings) -> GatewaySettings:
    """With none in the settings, `safekv up` made one and stored it."""
    gateway = settings.gateway
    if gateway.salt_secret or not (settings.state_dir / FILE_NAME).exists():
        return gateway
    stored = SqliteStore(settings.state_dir).load("secrets").get("salt")
    return gateway.model_copy(
        update={"salt_secret": SecretStr(stored.decode()) if stored else None}
    )


def _print_borrowers(tenant: str, loans: list[dict[str, Any]]) -> None:
    if not loans:
        print(f"The log shows no borrowing from {tenant!r}.")
        return
    by_borrower: dict[str, list[dict[str, Any]]] = {}
    for loan in loans:
        by_borrower.setdefault(loan["borrower"], []).append(loan)
    table = Table(box=None)
    for heading in ("borrower", "first", "last", "requests", "prefixes"):
        table.add_column(heading, overflow="fold")
    for borrower, own in by_borrower.items():
        first, last = (f"{loan['time'][:19]}Z" for loan in (own[0], own[-1]))
        counts = sum(loan["count"] for loan in own), len({loan["prefix"] for loan in own})
        table.add_row(borrower, first, last, *map(str, counts))
    Console(markup=False, emoji=False, highlight=False, width=120).print(table)


def _gap(record: Record) -> dict[str, Any]:
    return {key: record.get(key) for key in ("time", "cause", "lost")}


def _print_gaps(gaps: Iterable[dict[str, Any]]) -> None:
    for gap in gaps:
        print(f"Records may be missing before {gap['time']}: {gap['cause']}.")


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("expected a time like 2026-03-01T09:30") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
