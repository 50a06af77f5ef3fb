"""`safekv bench`: runs one module of `safekv.evaluation`, and fails unless its gates hold."""

import argparse
import importlib
import json
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

from safekv import evaluation
from safekv.commands.options import add_json

_PREFIX = "bench_"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modules = (module.name for module in pkgutil.iter_modules(evaluation.__path__))
    names = [name.removeprefix(_PREFIX) for name in modules if name.startswith(_PREFIX)]
    parser.add_argument("name", choices=names)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see `safekv bench NAME -h`")


def run(arguments: argparse.Namespace) -> int:
    benchmark = importlib.import_module(f"{evaluation.__name__}.{_PREFIX}{arguments.name}")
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
