"""`safekv status`: the dashboard's main figures, in a terminal."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from safekv.commands import remote
from safekv.commands.options import add_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prefixes", action="store_true", help="list promoted prefixes instead")
    add_json(parser)
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    answer = remote.get(arguments, "prefixes" if arguments.prefixes else "status")
    if arguments.json:
        print(json.dumps(answer, indent=2))
    elif arguments.prefixes:
        headings = ("Prefix", "First block", "Blocks", "Tenants", "Votes")
        _table(headings, (list(run.values()) for run in answer["prefixes"]))
    else:
        _table((), _summary(answer).items())
        _table(("Tier", "Ready", "Backlog", "Prompts", "Median batch"), _tier_rows(answer))
        _table(("Engine", "Model", "Link"), map(_engine_row, answer["engines"]))
    return 0


def _summary(status: Mapping[str, Any]) -> dict[str, object]:
    served, rules = status["served"], status["rules"]
    shares = (
        f"{served[f'{kind}_tokens'] / max(1, served['prompt_tokens']):.0%} {kind}"
        for kind in ("own", "shadow" if status["mode"] == "shadow" else "borrowed")
    )
    lines = {
        "Detector": f"{'ready' if status['ready'] else 'not ready'}, mode {status['mode']}",
        "Rules": rules["version"],
        "Refused rules": rules["error"],
        "Threshold": f"{status['threshold']['low']:.3g}",
        "Promoted blocks": f"{status['promoted_blocks']:,}",
        "Cached tokens": ", ".join(shares),
        "Never judged": f"{status['outcomes']['unwanted']:,} prompts that nobody else wanted",
        "Demotions": ", ".join(f"{n:,} {reason}" for reason, n in status["demotions"].items()),
        "Suspended": ", ".join(status["suspended"]),
        "Audit head": status["audit"]["head"],
    }
    return {name: value for name, value in lines.items() if value}


def _tier_rows(status: Mapping[str, Any]) -> Iterable[Sequence[object]]:
    for tier in status["tiers"]:
        ready = f"{sum(one['ready'] for one in tier['replicas'])} of {len(tier['replicas'])}"
        median, prompts = tier["batch_seconds"]["p50"], status["outcomes"][f"tier{tier['tier']}"]
        yield (
            tier["tier"],
            ready,
            tier["backlog"],
            prompts,
            f"{median * 1000:,.0f} ms" if median else "",
        )


def _engine_row(engine: Mapping[str, Any]) -> Sequence[object]:
    link = "connected" if engine["connected"] else f"silent for {engine['silent_seconds']:.0f} s"
    return engine["name"], engine["model"], link


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False, show_header=bool(headings))
    for row in rows:
        # Engines name themselves, so their names are neither markup nor terminal codes.
        table.add_row(*(Text("".join(filter(str.isprintable, str(cell)))) for cell in row))
    Console().print(table, "")
