"""`safekv scan`: where would sharing stop in each of these prompts?"""

import argparse
import asyncio
import json
from pathlib import Path

from safekv.commands.options import add_config, add_json
from safekv.settings import load_settings
from tiers.cascade import Cascade
from tiers.yaml_file import FileError, read_text

BATCH_SIZE = 32
MAX_FILE_BYTES = 256 * 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="JSON Lines, with `id` and `text` in each row")
    add_config(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    rows = _read_rows(arguments.file)
    asyncio.run(_scan(Cascade(load_settings(arguments.config).detector), rows, arguments.json))
    return 0


def _read_rows(path: Path) -> list[tuple[object, str]]:
    rows = []
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            raise FileError(f"{path}:{number}: not valid JSON") from None
        if not isinstance(row, dict) or not isinstance(row.get("text"), str):
            raise FileError(f"{path}:{number}: expected an object with a string under `text`")
        rows.append((row.get("id", number), row["text"]))
    return rows


async def _scan(cascade: Cascade, rows: list[tuple[object, str]], as_json: bool) -> None:
    async with cascade:
        for first in range(0, len(rows), BATCH_SIZE):
            ids, texts = zip(*rows[first : first + BATCH_SIZE], strict=True)
            for row_id, verdict in zip(ids, await cascade.judge(texts), strict=True):
                found = verdict.finding
                if as_json:
                    cells = (found.start, found.tier, found.reason) if found else (None,) * 3
                    keys = ("id", "private_from", "tier", "reason")
                    print(json.dumps(dict(zip(keys, (row_id, *cells), strict=True))))
                elif found:
                    print(f"{row_id!r}: private from {found.start}, by {found.reason}")
                else:
                    print(f"{row_id!r}: shareable")
