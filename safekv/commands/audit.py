"""`safekv audit`: check that the audit log is whole, or ask it about a tenant or the operators."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from pydantic import SecretStr

from detector.evidence.chain import Head
from detector.evidence.reader import Reader, Record
from detector.store import StoreError, read_table
from safekv.commands.options import add_config, add_json
from safekv.commands.table import print_table
from safekv.errors import UserError
from safekv.gateway.names import clean_name
from safekv.gateway.settings import GatewaySettings
from safekv.gateway.tenants import Tenants
from safekv.settings import Settings, load_settings

_MAX_FAULTS_SHOWN = 20
_ORDERS = (
    "declare",
    "undeclare",
    "demotion",
    "lift",
    "allow",
    "disallow",
    "rules",
    "mode",
    "adopt",
)
_BOOKKEEPING = ("seq", "time", "kind", "by")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    verify = actions.add_parser("verify", help="find edited, removed and reordered records")
    report = actions.add_parser("report", help="show what a tenant shared, or who gave orders")
    report.add_argument("tenant", nargs="?", help="without one, the orders and who gave each")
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
    gaps: list[Record] = []
    records = _in_period(reader, arguments, gaps)
    if arguments.tenant is None:
        found: dict[str, Any] = {"orders": [one for one in records if one["kind"] in _ORDERS]}
    else:
        found = _of_tenant(records, _with_salt_secret(settings), arguments.tenant)
    if arguments.json:
        print(json.dumps(found | {"gaps": gaps, "intact": not reader.faults}, indent=2))
    else:
        (_print_orders if arguments.tenant is None else _print_tenant)(found)
        _print_gaps(gaps)


def _in_period(
    reader: Reader, arguments: argparse.Namespace, gaps: list[Record]
) -> Iterator[Record]:
    """The records from `--since` to `--until`. It adds to `gaps` those that may hide more."""
    for record in reader:
        moment = _moment(record["time"])
        if moment < (arguments.since or moment):
            continue
        # A gap is marked after the records that it stands for, so one past `--until` may count.
        if record["kind"] == "gap":
            gaps.append(_gap(record))
        elif moment <= (arguments.until or moment):
            yield record


def _of_tenant(records: Iterable[Record], gateway: GatewaySettings, tenant: str) -> dict[str, Any]:
    """`loans` are of its own blocks. Only logs of releases that lent those have a `lender`."""
    names = Tenants.load(gateway).names_by_pseudonym()
    account = gateway.pseudonym_of(clean_name(tenant))
    if account not in names:
        print(f"{tenant!r} is not a listed tenant: check its spelling.", file=sys.stderr)
    loans, borrowed, votes = [], [], []
    for record in records:
        if record["kind"] == "promote" and account in record["voters"]:
            votes.append({key: record[key] for key in ("time", "prefix", "blocks")})
        elif record["kind"] == "loan":
            keys = ("time", "count", "blocks", "prefix", "declared", "engine")
            loan, borrower = {key: record.get(key) for key in keys}, record["borrower"]
            if record.get("lender") == account:
                loans.append(loan | {"borrower": names.get(borrower, borrower)})
            if borrower == account:
                borrowed.append(loan)
    return {"tenant": tenant, "loans": loans, "borrowed": borrowed, "votes": votes}


def _with_salt_secret(settings: Settings) -> GatewaySettings:
    """With none in the settings, `safekv up` made one and stored it."""
    gateway = settings.gateway
    if gateway.salt_secret:
        return gateway
    stored = read_table(settings.state_dir, "secrets").get("salt")
    return gateway.model_copy(
        update={"salt_secret": SecretStr(stored.decode()) if stored else None}
    )


def _print_orders(found: dict[str, Any]) -> None:
    def row(order: Record) -> tuple[str, ...]:
        details = (f"{k}={v}" for k, v in order.items() if k not in _BOOKKEEPING and v)
        return _time(order), order.get("by", ""), order["kind"], " ".join(details)

    print_table(("Time", "By", "Kind", "Details"), map(row, found["orders"]))


def _print_tenant(found: dict[str, Any]) -> None:
    tenant = repr(found["tenant"])
    if found["loans"]:
        print(f"These borrowed blocks that {tenant} had computed:")
        _print_loans("borrower", found["loans"])
    else:
        print(f"Nobody borrowed from {tenant}.")
    if found["borrowed"]:
        print("It borrowed these prefixes:")
        _print_loans("prefix", found["borrowed"])
    else:
        print("It borrowed nothing.")
    if found["votes"]:
        print("It was among the voters whose text in common was promoted:")
        rows = ((one["prefix"], _time(one), one["blocks"]) for one in found["votes"])
        print_table(("Prefix", "Promoted", "Blocks"), rows)


def _print_loans(key: str, loans: list[Record]) -> None:
    """One row for each value of `key`."""
    groups: dict[str, list[Record]] = {}
    for loan in loans:
        is_named = key == "prefix" and loan["declared"]
        name = f"{loan[key]} ({loan['declared']})" if is_named else loan[key]
        groups.setdefault(name, []).append(loan)
    rows = (
        (name, _time(own[0]), _time(own[-1]), f"{sum(loan['count'] for loan in own):,}")
        for name, own in groups.items()
    )
    print_table((key.capitalize(), "First", "Last", "Requests"), rows)


def _time(record: Record) -> str:
    return f"{record['time'][:19]}Z"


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
