"""Tables in a terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_PIPED_WIDTH = 200


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False, show_header=bool(headings))
    for row in rows:
        # Names come from engines and users, so they are neither markup nor terminal codes.
        cells = ("".join(filter(str.isprintable, str(cell))) for cell in row)
        table.add_row(*(Text(cell, overflow="fold") for cell in cells))
    console = Console()
    console.width = console.width if console.is_terminal else _PIPED_WIDTH
    console.print(table, "")
