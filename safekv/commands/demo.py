"""`safekv demo`: the whole story on real inference."""

import argparse
import asyncio
import json
import logging
import time
from collections.abc import Callable

from rich.console import Console
from rich.table import Table

from detector.logs import configure_logging
from detector.web import cancel_on_signals
from safekv.commands.options import add_json
from safekv.gateway.settings import GatewaySettings
from safekv.settings import Settings
from safekv.stack import running_stack
from safekv.story import Reply, faults, tell_story

ROWS = {
    "cold": "A sends a system prompt and a card number",
    "own_repeat": "A sends the same again",
    "second_sender": "B sends that system prompt, and its own card",
    "shared_prefix": "C sends the system prompt, and borrows it",
    "secret_right_guess": "D guesses A's card, and is right",
    "secret_wrong_guess": "E guesses A's card, and is wrong",
    "after_demote": "F sends it after the operator demotes it",
}
_JSON_ROWS = [name for name in ROWS if name != "second_sender"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    configure_logging(logging.ERROR)
    errors, started_at = Console(stderr=True, highlight=False), time.monotonic()
    with errors.status("") as spinner:

        def progress(step: str) -> None:
            errors.print(f"[dim]{time.monotonic() - started_at:4.0f} s[/]  {step}")
            spinner.update("")

        try:
            story = asyncio.run(_play(progress))
        except asyncio.CancelledError:
            return 130

    if arguments.json:
        columns = ("prompt_tokens", "cached_tokens", "ttft_ms")
        result = {key: {name: getattr(story[name], key) for name in _JSON_ROWS} for key in columns}
        print(json.dumps(result, indent=2))
    else:
        _print_table(story)
    for claim in (failed := faults(story)):
        errors.print(f"[red]This should hold, and did not: {claim}")
    return 1 if failed else 0


async def _play(progress: Callable[[str], None]) -> dict[str, Reply]:
    cancel_on_signals()
    async with running_stack(Settings(gateway=GatewaySettings(port=0)), progress) as stack:
        return await tell_story(stack, progress)


def _print_table(story: dict[str, Reply]) -> None:
    table = Table("Tenant and request", box=None, pad_edge=False)
    for heading in ("Tokens", "Cached", "First token"):
        table.add_column(heading, justify="right")
    for name, words in ROWS.items():
        reply = story[name]
        cells = (f"{reply.prompt_tokens:,}", f"{reply.cached_tokens:,}", f"{reply.ttft_ms:,.0f} ms")
        table.add_row(words, *cells, style="green" if name == "shared_prefix" else None)
    console, shared = Console(highlight=False), story["shared_prefix"]
    console.print("", table, "")
    if not faults(story):
        console.print(
            f"C got {shared.cached_tokens / shared.prompt_tokens:.0%} of its prompt from other "
            f"tenants' cache, in {shared.ttft_ms / story['cold'].ttft_ms:.0%} of the cold time.\n"
            "The right guess was served exactly what the wrong one was."
        )
