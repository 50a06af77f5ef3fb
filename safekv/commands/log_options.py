"""What the commands that read requests have in common."""

import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from safekv.request_log import BadRow, Request
from safekv.terminal import printable

T = TypeVar("T")

FILE_HELP = "requests as JSON Lines, JSON, CSV or plain text, gzipped or not; - for standard input"
_MAX_BAD_ROWS_SHOWN = 100


def add_model(parser: ArgumentParser, *, required: bool) -> None:
    meaning = "the name on the hub, or the folder, of the model whose tokenizer to use"
    default = "" if required else " (default: `engine.model` of the settings)"
    parser.add_argument("--model", required=required, help=meaning + default)
    meaning = "a Jinja file in place of the model's chat template, as vLLM's flag of this name"
    parser.add_argument("--chat-template", type=Path, metavar="FILE", help=meaning)
    meaning = "the engine's block size (default: 16, or `engine.block_size` of the settings)"
    parser.add_argument("--block-size", type=positive, metavar="TOKENS", help=meaning)


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError("expected a whole number of at least 1")
    return int(text)


def progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )


class BadRows:
    """Names bad rows as they come, so that the others can still be reported."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, row: BadRow) -> None:
        self.count += 1
        if self.count <= _MAX_BAD_ROWS_SHOWN:
            print(f"safekv: {printable(str(row))}", file=sys.stderr)

    def skip(
        self, rows: Iterable[Request | BadRow], convert: Callable[[Request], T]
    ) -> Iterator[tuple[Request, T]]:
        """Each good row with what `convert` makes of it. That may refuse a row too."""
        for row in rows:
            if isinstance(row, BadRow):
                self.add(row)
                continue
            try:
                yield row, convert(row)
            except BadRow as bad:
                self.add(bad)

    def exit_status(self) -> int:
        if self.count > 1:
            print(f"safekv: {self.count:,} rows could not be read", file=sys.stderr)
        return 2 if self.count else 0
