"""`safekv declare`: shares a request's system prompt and tools on every engine, with no votes."""

import argparse
import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from safekv.commands import remote
from safekv.commands.options import add_json
from safekv.commands.table import print_table
from safekv.errors import UserError
from safekv.request_log import Renderer, declared_prefix, read_requests
from safekv.request_log.request import strings
from safekv.settings import load_settings
from serving_hooks.templates import Template
from tiers.cascade import Cascade
from tiers.settings import TierSettings

_MAX_FLAGS = 50
_ENGINE_SECONDS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("file", nargs="?", type=Path, help="a request, as a client sends it")
    action.add_argument("--list", action="store_true", help="show the declared prefixes")
    action.add_argument("--remove", metavar="NAME", help="stop sharing one of them")
    parser.add_argument("--name", help="what to call it; by default, the file's name")
    parser.add_argument("--yes", action="store_true", help="do not ask, whatever is flagged")
    parser.add_argument("--model", help="follow this model's way with several system messages")
    add_json(parser)
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.file:
        if not _declare(arguments):
            return 1
    elif arguments.remove is not None:
        remote.post(arguments, "undeclare", name=arguments.remove)
    if not arguments.list:
        _wait_for_engines(arguments)
    answer = remote.get(arguments, "declared")
    if arguments.json:
        print(json.dumps(answer, indent=2))
    elif answer["declared"]:
        rows = (
            (p["name"], p["source"], p["tokens"] or "", f"{p['pinned']} of {p['engines']}")
            for p in answer["declared"]
        )
        print_table(("Declared prefix", "From", "Tokens", "Engines with it pinned"), rows)
    else:
        print("No prefix is declared.")
    return 0


def _declare(arguments: argparse.Namespace) -> bool:
    request, *others = read_requests(arguments.file)
    if others:
        raise UserError(f"{arguments.file} holds {len(others) + 1:,} requests; give it one")
    renderer = Renderer(arguments.model) if arguments.model else None
    template = declared_prefix(request, arguments.name or arguments.file.stem, renderer)
    remote.get(arguments, "declared")  # A wrong address should not cost a run of the tiers.
    flags = asyncio.run(_flags(load_settings(arguments.config).detector, template))
    print(*flags or ["The tiers flag nothing in it."], sep="\n", file=sys.stderr)
    if flags and not arguments.yes and sys.stdin.isatty():
        print("Any tenant could confirm these. Declare it? [y/N] ", end="", file=sys.stderr)
        if not sys.stdin.readline().strip().lower().startswith("y"):
            return False
    remote.post(arguments, "declare", **msgspec.to_builtins(template))
    return True


async def _flags(settings: TierSettings, template: Template) -> list[str]:
    """The cascade stops at its first span, so it is run again after each."""
    tools = json.dumps(template.tools, ensure_ascii=False) if template.tools else ""
    contents = (message.get("content") for message in template.messages)
    text = "\n".join([template.text or "", *strings(list(contents)), tools])
    flags: list[str] = []
    # Tier 3 could take minutes to calibrate, and the operator may as well see the doubts.
    async with Cascade(TierSettings(tier1=settings.tier1, tier2=settings.tier2)) as cascade:
        while text and len(flags) < _MAX_FLAGS:
            [verdict] = await cascade.judge([text])
            if not (found := verdict.finding):
                return flags
            flags.append(
                f"Tier {found.tier} flags {text[found.start : found.end][:80]!r} ({verdict.reason})"
            )
            text = text[max(1, found.end) :]
    return flags + ["There may be more."] * bool(text)


def _wait_for_engines(arguments: argparse.Namespace) -> None:
    def have_it(status: Any) -> bool:
        connected = (engine for engine in status["engines"] if engine["connected"])
        return all(one["has_declared"] and not one["seeding_tokens"] for one in connected)

    with suppress(TimeoutError):
        status = asyncio.run(remote.client(arguments).until(have_it, _ENGINE_SECONDS))
        for engine in status["engines"]:
            for error in engine["declared_errors"]:
                print(f"safekv: {engine['name']!r}: {error!r}", file=sys.stderr)
