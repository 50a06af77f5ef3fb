"""`safekv demote`: ends the sharing of prefixes, until the operator lifts that."""

import argparse
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from safekv.commands import remote
from safekv.commands.options import add_json
from safekv.commands.table import print_table
from safekv.openings import openings_of
from safekv.request_log import Renderer, read_requests


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--prefix", metavar="ID", help="from `status --prefixes` or the audit log")
    target.add_argument("--file", type=Path, help="every prompt that begins with a text in it")
    target.add_argument("--tenant", metavar="NAME", help="what it has sent, and its later votes")
    target.add_argument("--all", action="store_true", help="all that is shared, or waits to be")
    target.add_argument("--list", action="store_true", help="show the demotions that stand")
    target.add_argument("--lift", metavar="ID", help="end one of them")
    parser.add_argument("--seconds", type=float, help="end it after this long")
    meaning = "with --file: the model's name or folder; by default, that of each engine"
    parser.add_argument("--model", help=meaning)
    meaning = "with --file: the engine's chat template, if it is not the model's own"
    parser.add_argument("--chat-template", type=Path, metavar="FILE", help=meaning)
    add_json(parser)
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.list:
        answer = remote.get(arguments, "demotions")
    elif arguments.lift is not None:
        answer = remote.post(arguments, "lift", id=arguments.lift)
    else:
        body = {name: getattr(arguments, name) for name in ("prefix", "tenant", "all", "seconds")}
        openings = _openings(arguments) if arguments.file else None
        answer = remote.post(arguments, "demote", **body, openings=openings)

    if arguments.json:
        print(json.dumps(answer, indent=2))
    elif arguments.list:
        _print_list(answer["demotions"])
    elif arguments.lift is not None:
        print(f"Demotion {answer['id']} is lifted. What it covered is judged again.")
    else:
        print(f"Blocks demoted: {answer['blocks']:,}")
        _print_ended(answer["ended"])
        print(
            f"Demotion {answer['id']} stands until {_until(answer)}. "
            f"`safekv demote --lift {answer['id']}` ends it."
        )
    return 0


def _openings(arguments: argparse.Namespace) -> list[dict[str, object]]:
    requests = read_requests(arguments.file)
    renderers = [Renderer(model, arguments.chat_template) for model in remote.models(arguments)]
    return [opening for renderer in renderers for opening in openings_of(requests, renderer)]


def _print_ended(ended: list[dict[str, Any]]) -> None:
    rows = [
        (
            one["prefix"],
            one["name"] or "",
            one["model"],
            f"{one['tokens']:,}",
            f"{one['kept_tokens']:,}",
        )
        for one in ended
    ]
    if rows:
        print_table(("Ended prefix", "Name", "Model", "Tokens", "Still shared"), rows)
    else:
        print("No shared prefix begins with it now. It applies to any that would.")


def _print_list(demotions: list[dict[str, Any]]) -> None:
    rows = [
        (
            one["id"],
            f"{one['kind']} {one['subject']}",
            one["reason"],
            _time(one["created_at"]),
            _until(one),
        )
        for one in demotions
    ]
    if rows:
        print_table(("Id", "Of", "By", "Since", "Until"), rows)
    else:
        print("No demotion stands.")


def _until(demotion: dict[str, Any]) -> str:
    return "lifted" if demotion["until"] is None else _time(demotion["until"])


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
