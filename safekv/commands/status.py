"""`safekv status`: the dashboard's main figures, in a terminal."""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, get_args
from urllib.parse import urlencode

from safekv.commands import remote
from safekv.commands.options import add_json
from safekv.commands.table import print_table
from safekv.errors import UserError
from safekv.terminal import printable
from scheduler.views.obstacles import State
from scheduler.views.rows import SortKey

_OUTDATED = "an engine serves isolated until its hook is upgraded"
_SEE_MISSED = "see `safekv status --prefixes --state missed`"
_TABLE_ROWS = 100
_FILTERS = ("state", "search", "sort", "limit")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    task = parser.add_mutually_exclusive_group().add_argument
    task("--prefixes", action="store_true", help="list the common and declared prefixes instead")
    meaning = "give a listed prefix a name; an empty one takes it away"
    task("--name", nargs=2, metavar=("ID", "NAME"), help=meaning)
    only = parser.add_argument_group("with --prefixes").add_argument
    only("--state", type=str.lower, choices=get_args(State), help="only the rows in this state")
    only("--search", metavar="TEXT", help="only those with this in an id, name, model or stop")
    only("--sort", choices=get_args(SortKey), help="largest first; by default, `tenants`")
    meaning = f"the most rows; by default {_TABLE_ROWS}, or all with --json"
    only("--limit", type=int, metavar="N", help=meaning)
    add_json(parser)
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    query = {name: value for name in _FILTERS if (value := getattr(arguments, name)) is not None}
    if query and not arguments.prefixes:
        raise UserError(f"--{next(iter(query))} needs --prefixes")
    if arguments.name:
        prefix, name = arguments.name
        answer, show = remote.post(arguments, "name", prefix=prefix, name=name), _print_name
    elif arguments.prefixes:
        query = query if arguments.json else {"limit": _TABLE_ROWS} | query
        route = f"prefixes?{urlencode(query, errors='replace')}"
        answer, show = remote.get(arguments, route), _print_prefixes
    else:
        answer, show = remote.get(arguments, "status"), _print_status
    if arguments.json:
        print(json.dumps(answer, indent=2))
    else:
        show(answer)
    return 0


def _print_name(answer: Mapping[str, Any]) -> None:
    name = f"is named {printable(answer['name'])}" if answer["name"] else "has no given name"
    print(f"Prefix {answer['prefix']} {name}.")


def _print_prefixes(answer: Mapping[str, Any]) -> None:
    headings = ("Prefix", "Name", "State", "Tokens", "Tenants", "Borrowers", "Saved", "Lost")
    if rows := answer["prefixes"]:
        print_table((*headings, "Last seen", "Note"), _prefix_rows(rows))
    else:
        print("No prefix to show. One is listed once it is declared, or several tenants send it.")
    if len(rows) < answer["total"]:
        print(f"These are {len(rows):,} of {answer['total']:,} rows. --limit shows more.")


def _print_status(answer: Mapping[str, Any]) -> None:
    print_table((), _summary(answer).items())
    headings = ("Tier", "Ready", "Backlog", "Prompts", "Characters", "Stops", "Median batch")
    print_table(headings, _tier_rows(answer))
    if answer["engines"]:
        print_table(
            ("Engine", "Model", "Pinned tokens", "Link"), map(_engine_row, answer["engines"])
        )


def _summary(status: Mapping[str, Any]) -> dict[str, object]:
    served, rules = status["served"], status["rules"]
    results = status["results"] | {"not a voter's": served["requests"] - served["voter_requests"]}
    results["not read"] = max(0, served["voter_requests"] - sum(status["results"].values()))
    is_connected = any(engine["connected"] for engine in status["engines"])
    lines = {
        "Detector": f"{'ready' if status['ready'] else 'not ready'}, mode {status['mode']}",
        "Engines": not is_connected and "none is connected",
        "State": status["state_error"],
        "Voters": status["voters"]["advice"],
        "Rules": rules["version"],
        "Refused rules": rules["error"],
        "Refused prefixes": status["declared_error"],
        "Outdated hook": "outdated_frames" in status["events"] and _OUTDATED,
        "Threshold": f"{status['threshold']['low']:.3g}",
        "Promoted blocks": f"{status['promoted_blocks']:,}",
        "Cached tokens": _cached(served),
        "Missed tokens": (missed := status["missed_tokens"]) and f"{missed:,}; {_SEE_MISSED}",
        "Prompts": _counts(results),
        "Demotions": _counts(status["demotions"]),
        "Suspended": ", ".join(status["suspended"]),
        "Audit head": status["audit"]["head"],
    }
    return {name: value for name, value in lines.items() if value}


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n)


def _cached(served: Mapping[str, int]) -> str:
    """What is borrowed, or would be, is a share of the tokens served in that mode."""
    total, in_shadow = served["prompt_tokens"], served["shadow_prompt_tokens"]
    shares = {
        "own": (served["own_tokens"], total),
        "borrowed": (served["borrowed_tokens"], total - in_shadow),
        "predicted in shadow mode": (served["shadow_tokens"], in_shadow),
    }
    return ", ".join(f"{n / whole:.0%} {name}" for name, (n, whole) in shares.items() if whole)


def _prefix_rows(rows: Sequence[Mapping[str, Any]]) -> Iterator[Sequence[object]]:
    for row in rows:
        counts = ("tokens", "tenants", "borrowers", "saved_tokens", "lost_savings")
        yield (
            "  " * row["depth"] + row["prefix"],
            row["name"] or "",
            row["state"],
            *(f"{row[name]:,}" for name in counts),
            f"{datetime.fromtimestamp(row['last_seen'], UTC):%m-%d %H:%M} UTC",
            "; ".join(_notes(row)),
        )


def _notes(row: Mapping[str, Any]) -> Iterator[str]:
    if row["declared"]:
        yield "declared"
    if row["leaves"]:
        yield f"leaves {row['leaves']} at token {row['leaves_at']:,}"
    if shared := row["shared_tokens"]:
        pinned = row["pinned_tokens"]
        yield "pinned" if pinned == shared else f"{pinned:,} of {shared:,} tokens pinned"
    if row["stopped_by"]:
        yield f"stopped at token {row['stop_token']:,} by {row['stopped_by']}"
    elif row["demotion"]:
        yield f"demotion {row['demotion']}"
    elif 0 < row["shared_tokens"] < row["tokens"]:
        yield f"shared up to token {row['first_token'] + row['shared_tokens']:,}"


def _tier_rows(status: Mapping[str, Any]) -> Iterator[Sequence[object]]:
    for tier in status["tiers"]:
        replicas, median = tier["replicas"], tier["batch_seconds"]["p50"]
        ready = f"{sum(one['ready'] for one in replicas)} of {len(replicas)}" if replicas else "off"
        if any(one.get("calibrated") is False for one in replicas):
            ready += ", not calibrated"
        counts = (f"{tier[name]:,}" for name in ("backlog", "prompts", "chars", "stops"))
        yield tier["tier"], ready, *counts, f"{median * 1000:,.0f} ms" if median else ""


def _engine_row(engine: Mapping[str, Any]) -> Sequence[object]:
    link = "connected" if engine["connected"] else f"silent for {engine['silent_seconds']:.0f} s"
    isolated = engine["isolated_because"] and f"serves isolated: {engine['isolated_because']}"
    pins = {"seeding_tokens": "more to compute", "unfit_tokens": "more do not fit in its reserve"}
    unpinned = (f"{engine[key]:,} {meaning}" for key, meaning in pins.items() if engine[key])
    pinned = "; ".join((f"{engine['pinned_tokens']:,}", *unpinned))
    notes = filter(None, (link, isolated, *engine["declared_errors"]))
    return engine["name"], engine["model"], pinned, "; ".join(notes)
