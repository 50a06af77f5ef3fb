"""`safekv bench`: runs one folder of `safekv.bench`, and fails unless its gates hold."""

import argparse
import importlib
import json
import sys
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from safekv.commands.options import add_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = sorted(
        one.name for one in files("safekv.bench").iterdir() if (one / "run.py").is_file()
    )
    parser.add_argument("name", choices=names)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see `safekv bench NAME -h`")


def run(arguments: argparse.Namespace) -> int:
    benchmark = importlib.import_module(f"safekv.bench.{arguments.name}.run")
    parser = argparse.ArgumentParser(f"safekv bench {arguments.name}", None, benchmark.__doc__)
    add_json(parser)
    parser.add_argument("--quick", action="store_true", help="a smaller run, within five minutes")
    if hasattr(benchmark, "add_arguments"):
        benchmark.add_arguments(parser)
    options = parser.parse_args(arguments.options)

    result = benchmark.measure(options)
    print(json.dumps(result, indent=2) if options.json else "\n".join(_lines(result)))
    if failed := [gate for gate, holds in result["gates"].items() if not holds]:
        print(f"safekv: the run is not valid. Failed gates: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _lines(result: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in result.items():
        if isinstance(value, dict):
            yield f"{indent}{key}"
            yield from _lines(value, indent + "  ")
        else:
            shown = round(value, 4) if isinstance(value, float) else value
            yield f"{indent + str(key):<40} {shown}"
