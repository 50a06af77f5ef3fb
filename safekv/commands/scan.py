"""`safekv scan`: where would sharing stop in each of these prompts?"""

import argparse
import asyncio
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from safekv.commands.options import add_config, add_json
from safekv.commands.prompt_file import Prompt, read_prompts
from safekv.settings import load_settings
from tiers.cascade import Cascade, Verdict

BATCH_SIZE = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, help="text, chat JSON or JSON Lines; - for standard input"
    )
    add_config(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    prompts = read_prompts(arguments.file)
    asyncio.run(_scan(Cascade(load_settings(arguments.config).detector), prompts, arguments.json))
    return 0


async def _scan(cascade: Cascade, prompts: Sequence[Prompt], as_json: bool) -> None:
    console = Console(stderr=True)
    progress = Progress(
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )
    total_chars = sum(len(prompt.text) for prompt in prompts)
    task = progress.add_task("Scanning", total=total_chars)
    num_whole = num_in_doubt = shared_chars = 0
    async with cascade:
        with progress:
            for first in range(0, len(prompts), BATCH_SIZE):
                batch = prompts[first : first + BATCH_SIZE]
                verdicts = await cascade.judge([prompt.text for prompt in batch])
                for prompt, verdict in zip(batch, verdicts, strict=True):
                    answer = _answer(prompt, verdict)
                    print(json.dumps(answer) if as_json else _sentence(answer))
                    num_whole += answer["private_from"] is None
                    num_in_doubt += verdict.in_doubt
                    shared_chars += verdict.finding.start if verdict.finding else len(prompt.text)
                    progress.advance(task, len(prompt.text))
    if len(prompts) > 1:
        print(
            f"{num_whole:,} of {len(prompts):,} prompts may be shared whole, {num_in_doubt:,} stop "
            f"at a doubt. {shared_chars / (total_chars or 1):.0%} of the text may be shared.",
            file=sys.stderr,
        )


def _answer(prompt: Prompt, verdict: Verdict) -> dict[str, Any]:
    offset = tier = reason = None
    if found := verdict.finding:
        offset, tier, reason = found.start, found.tier, verdict.reason
    elif prompt.ends_in_media:
        offset, reason = len(prompt.text), "media"
    message, offset = (None, None) if offset is None else prompt.locate(offset)
    answer = {"id": prompt.id, "private_from": offset, "tier": tier, "reason": reason}
    return answer | {"message": message} if prompt.messages else answer


def _sentence(answer: dict[str, Any]) -> str:
    name = str(answer["id"])
    name = name if name.isprintable() else repr(name)
    if answer["private_from"] is None:
        return f"{name}: shareable"
    where = "" if answer.get("message") is None else f" of message {answer['message']}"
    tier = f"Tier {answer['tier']}: " if answer["tier"] else ""
    return (
        f"{name}: private from character {answer['private_from']}{where} ({tier}{answer['reason']})"
    )
