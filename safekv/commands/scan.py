"""`safekv scan`: where would sharing stop in each of these prompts?"""

import argparse
import asyncio
import json
import sys
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

from safekv.commands.log_options import FILE_HELP, BadRows, add_model, progress_bar
from safekv.commands.options import add_config, add_json
from safekv.local_tiers import local_cascade
from safekv.request_log import Renderer, read_log
from safekv.request_log.blocks import shared_blocks
from safekv.request_log.boundary import Boundary, find_boundaries
from safekv.settings import load_settings

BATCH_SIZE = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help=FILE_HELP)
    add_model(parser, required=False)
    add_config(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    bad_rows = BadRows()
    totals = asyncio.run(_scan(arguments, bad_rows))
    if totals["prompts"] > 1:
        print(
            f"{totals['whole']:,} of {totals['prompts']:,} prompts may be shared whole, "
            f"{totals['doubts']:,} stop at a doubt. "
            f"{totals['clear_chars'] / (totals['chars'] or 1):.0%} of the text may be shared.",
            file=sys.stderr,
        )
    return bad_rows.exit_status()


async def _scan(arguments: argparse.Namespace, bad_rows: BadRows) -> Counter[str]:
    settings, totals = load_settings(arguments.config), Counter[str]()
    renderer = Renderer(arguments.model or settings.engine.model, arguments.chat_template)
    block_size = arguments.block_size or settings.engine.block_size
    progress = progress_bar()
    size = arguments.file.stat().st_size if arguments.file.is_file() else None
    task = progress.add_task("Scanning", total=size)
    rows = read_log(arguments.file, on_progress=lambda done: progress.update(task, completed=done))
    prompts = bad_rows.skip(rows, renderer.render)
    # A file that cannot be read is refused before the tiers take their time to load.
    if not (batch := list(islice(prompts, BATCH_SIZE))):
        return totals
    async with local_cascade(settings) as cascade:
        with progress:
            while batch:
                for boundary in await find_boundaries(cascade, batch):
                    answer = _answer(boundary)
                    if arguments.model or arguments.block_size:
                        blocks = shared_blocks(boundary, renderer, settings.detector, block_size)
                        answer |= {"tokens": blocks.tokens, "shared_tokens": blocks.shared_tokens}
                    print(json.dumps(answer) if arguments.json else _sentence(answer))
                    totals.update(_counts(boundary))
                batch = list(islice(prompts, BATCH_SIZE))
    return totals


def _counts(boundary: Boundary) -> dict[str, int]:
    num_chars, offset = len(boundary.prompt.text), boundary.offset
    return {
        "prompts": 1,
        "whole": offset is None,
        "doubts": boundary.verdict.in_doubt,
        "chars": num_chars,
        "clear_chars": num_chars if offset is None or boundary.left_out else offset,
    }


def _answer(boundary: Boundary) -> dict[str, Any]:
    message, offset = boundary.in_message()
    found = boundary.verdict.finding
    answer = {"id": boundary.request.id, "private_from": offset}
    answer |= {"tier": found and found.tier, "reason": boundary.reason}
    if boundary.request.is_chat:
        answer["message"] = message
    if boundary.left_out:
        answer["field"] = boundary.left_out.name
    return answer


def _sentence(answer: dict[str, Any]) -> str:
    name = str(answer["id"])
    name = name if name.isprintable() else repr(name)
    if answer["private_from"] is None:
        return f"{name}: shareable"
    where = f" of {answer['field']!r}" if "field" in answer else ""
    where += "" if answer.get("message") is None else f" of message {answer['message']}"
    where += ", which this model's prompt leaves out" if "field" in answer else ""
    tier = f"Tier {answer['tier']}: " if answer["tier"] else ""
    return (
        f"{name}: private from character {answer['private_from']}{where} ({tier}{answer['reason']})"
    )
