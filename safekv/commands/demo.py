"""`safekv demo`: declaring, voting and guessing, on real inference."""

import argparse
import asyncio
import json
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.table import Table

from detector.logs import configure_logging
from detector.web import cancel_on_signals
from safekv.commands.options import add_json
from safekv.demo import TENANTS, Reply, faults, play_demo
from safekv.gateway.settings import GatewaySettings
from safekv.settings import Settings
from safekv.stack import running_stack

ROWS = {
    "declared": "D, a default tenant, is the first to send a declared prompt",
    "cold": "Voter A sends an undeclared prompt and a card number",
    "own_repeat": "A sends the same again",
    "other_voters": "Voters B and C send it, with another card",
    "shared_prefix": "D borrows that prompt, on their three votes",
    "secret_right_guess": "E guesses A's card, and is right",
    "secret_wrong_guess": "F guesses A's card, and is wrong",
    "memo": "D sends a confidential memo",
    "memo_guess": "Five accounts guess the memo, and are right",
    "after_demote": "G sends the prompt after the operator demotes it",
}
_JSON_ROWS = [name for name in ROWS if name not in ("other_voters", "memo", "memo_guess")]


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
            replies = asyncio.run(_play(progress))
        except asyncio.CancelledError:
            return 130

    if arguments.json:
        columns = ("prompt_tokens", "cached_tokens", "ttft_ms")
        result = {
            key: {name: getattr(replies[name], key) for name in _JSON_ROWS} for key in columns
        }
        print(json.dumps(result, indent=2))
    else:
        _print_table(replies)
    for claim in (failed := faults(replies)):
        errors.print(f"[red]This should hold, and did not: {claim}")
    return 1 if failed else 0


async def _play(progress: Callable[[str], None]) -> dict[str, Reply]:
    cancel_on_signals()
    # The demo ends in a demotion, which must not outlast it.
    with tempfile.TemporaryDirectory() as state_dir:
        gateway = GatewaySettings(port=0, tenants=TENANTS)
        settings = Settings(state_dir=Path(state_dir), gateway=gateway)
        async with running_stack(settings, progress) as stack:
            return await play_demo(stack, progress)


def _print_table(replies: dict[str, Reply]) -> None:
    table = Table("Tenant and request", box=None, pad_edge=False)
    for heading in ("Tokens", "Cached", "First token"):
        table.add_column(heading, justify="right")
    for name, words in ROWS.items():
        reply = replies[name]
        cells = (f"{reply.prompt_tokens:,}", f"{reply.cached_tokens:,}", f"{reply.ttft_ms:,.0f} ms")
        table.add_row(words, *cells, style="green" if name == "shared_prefix" else None)
    console, shared = Console(highlight=False), replies["shared_prefix"]
    console.print("", table, "")
    if not faults(replies):
        console.print(
            f"D got {shared.cached_tokens / shared.prompt_tokens:.0%} of its prompt from SafeKV's "
            f"pinned copy, in {shared.ttft_ms / replies['cold'].ttft_ms:.0%} of the cold time.\n"
            "The right guess at the card was served what the wrong one was, and no guess got any "
            "of the memo."
        )
