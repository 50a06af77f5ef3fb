"""`safekv demote`: ends the sharing of prefixes, until the operator lifts that."""

import argparse
import json
from dataclasses import replace
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

from safekv.commands import remote
from safekv.commands.options import add_json
from safekv.commands.table import print_table
from safekv.errors import UserError
from safekv.request_log import Renderer, Request, read_requests

_OPENING_TOKENS = 16
"""A text is known by its opening, so that one with a later change is demoted with it."""
_OTHER_TEXT = "\u2603"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--prefix", metavar="ID", help="from `status --prefixes` or the audit log")
    target.add_argument("--file", type=Path, help="every prompt that opens like a request in it")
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
        print(
            f"Demotion {answer['id']} stands until {_until(answer)}. "
            f"`safekv demote --lift {answer['id']}` ends it."
        )
    return 0


def _openings(arguments: argparse.Namespace) -> list[dict[str, object]]:
    requests = read_requests(arguments.file)
    return [
        _opening(request, renderer)
        for model in remote.models(arguments)
        for renderer in [Renderer(model, arguments.chat_template)]
        for request in requests
    ]


def _opening(request: Request, renderer: Renderer) -> dict[str, object]:
    """Its first own tokens. What the chat template prints before them, every prompt has."""
    tool = {"type": "function", "function": {"name": _OTHER_TEXT}}
    other = replace(
        request,
        prompt=None if request.is_chat else _OTHER_TEXT,
        messages=[message | {"content": [_OTHER_TEXT]} for message in request.messages],
        tools=request.tools and [tool],
    )
    token_ids = renderer.token_ids(request)
    pairs = zip(token_ids, renderer.token_ids(other), strict=False)
    start = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if not (opening := token_ids[start : start + _OPENING_TOKENS]):
        raise UserError(f"{request.place}: it has no text to demote")
    return {"token_ids": opening, "start": start}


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
