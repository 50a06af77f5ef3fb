"""`safekv status`: the dashboard's main figures, in a terminal."""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from safekv.commands import remote
from safekv.commands.options import add_json
from safekv.commands.table import print_table

_OUTDATED = "an engine serves isolated until its hook is upgraded"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prefixes", action="store_true", help="list the common prefixes instead")
    add_json(parser)
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    answer = remote.get(arguments, "prefixes" if arguments.prefixes else "status")
    if arguments.json:
        print(json.dumps(answer, indent=2))
    elif arguments.prefixes:
        headings: Sequence[str] = (
            "Prefix",
            "State",
            "Tokens",
            "Shared",
            "Voters",
            "Borrowers",
            "Saved",
            "Note",
        )
        print_table(headings, _prefix_rows(answer["prefixes"]))
    else:
        print_table((), _summary(answer).items())
        headings = ("Tier", "Ready", "Backlog", "Prompts read", "Stops", "Median batch")
        print_table(headings, _tier_rows(answer))
        print_table(("Engine", "Model", "Link"), map(_engine_row, answer["engines"]))
    return 0


def _summary(status: Mapping[str, Any]) -> dict[str, object]:
    served, rules = status["served"], status["rules"]
    shares = (
        f"{served[f'{kind}_tokens'] / max(1, served['prompt_tokens']):.0%} {kind}"
        for kind in ("own", "shadow" if status["mode"] == "shadow" else "borrowed")
    )
    lines = {
        "Detector": f"{'ready' if status['ready'] else 'not ready'}, mode {status['mode']}",
        "State": status["state_error"],
        "Voters": status["voters"]["advice"],
        "Rules": rules["version"],
        "Refused rules": rules["error"],
        "Refused prefixes": status["declared_error"],
        "Outdated hook": "outdated_frames" in status["events"] and _OUTDATED,
        "Threshold": f"{status['threshold']['low']:.3g}",
        "Promoted blocks": f"{status['promoted_blocks']:,}",
        "Cached tokens": ", ".join(shares),
        "Demotions": ", ".join(f"{n:,} {reason}" for reason, n in status["demotions"].items()),
        "Suspended": ", ".join(status["suspended"]),
        "Audit head": status["audit"]["head"],
    }
    return {name: value for name, value in lines.items() if value}


def _prefix_rows(rows: Sequence[Mapping[str, Any]]) -> Iterator[Sequence[object]]:
    depths: dict[str | None, int] = {None: -1}
    for row in rows:
        depths[row["prefix"]] = depth = depths[row["parent"]] + 1
        counts = ("tokens", "shared_tokens", "tenants", "borrowers", "saved_tokens")
        stop = row["stopped_by"] and f"stopped by {row['stopped_by']}"
        note = ", ".join(filter(None, (row["name"], stop)))
        yield "  " * depth + row["prefix"], row["state"], *(f"{row[n]:,}" for n in counts), note


def _tier_rows(status: Mapping[str, Any]) -> Iterator[Sequence[object]]:
    for tier in status["tiers"]:
        replicas, median = tier["replicas"], tier["batch_seconds"]["p50"]
        ready = f"{sum(one['ready'] for one in replicas)} of {len(replicas)}" if replicas else "off"
        batch = f"{median * 1000:,.0f} ms" if median else ""
        yield tier["tier"], ready, tier["backlog"], tier["prompts"], tier["stops"], batch


def _engine_row(engine: Mapping[str, Any]) -> Sequence[object]:
    link = "connected" if engine["connected"] else f"silent for {engine['silent_seconds']:.0f} s"
    isolated = engine["isolated_because"] and f"serves isolated: {engine['isolated_because']}"
    notes = filter(None, (link, isolated, *engine["declared_errors"]))
    return engine["name"], engine["model"], "; ".join(notes)
