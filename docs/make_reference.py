"""Prints docs/reference.md from the code's own help texts. Run it as `make reference`."""

import argparse
import ast
import importlib
import inspect
import json
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, get_args
from unittest.mock import MagicMock

import msgspec
from pydantic import BaseModel, ByteSize
from pydantic_core import to_jsonable_python

from detector import metrics
from safekv.cli import COMMANDS
from safekv.gateway.metrics import Metrics
from safekv.settings import Settings
from scheduler.views.stats import Stats
from serving_hooks.settings import HookSettings

INTRODUCTION = """\
# Reference

This page is made from the code by `make reference`.

## Settings

One YAML file, given with `--config`, holds the settings of every command, and each key is optional.
A mistake is reported with its file, line and key, and nothing starts. `${NAME}` in a value is taken
from the environment, which keeps secrets out of the file. A secret needs 16 bytes or more. Paths
are relative to the file, and keys may be in any letter case. The file may be UTF-8, or UTF-16 with
a byte order mark, of up to 8 MiB and 16 levels. YAML aliases are refused.
"""


def page() -> str:
    parts = [
        INTRODUCTION,
        table(("Key", "Default", "Meaning"), settings(Settings, "")),
        "## A hook's variables\n\nA hook reads these from its engine's environment.\n",
        table(("Variable", "Default", "Meaning"), variables()),
        "## Commands\n\n`safekv COMMAND --help` explains each flag.\n",
        *map(command, COMMANDS),
        "## Metrics\n\nThe detector's are on its admin port, and the gateway's on its own.\n",
        table(("Metric", "Type", "Meaning"), all_metrics()),
    ]
    return "\n".join(parts)


def table(headings: tuple[str, ...], rows: Iterator[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def settings(section: type[BaseModel], prefix: str) -> Iterator[tuple[str, ...]]:
    for name, field in section.model_fields.items():
        inner = next(sections_in(field.annotation), None)
        if inner is None or not isinstance(field.default, BaseModel):
            if not field.description:
                raise ValueError(f"the setting {prefix}{name} has no docstring")
            default = "required" if field.is_required() else shown(field.default)
            yield f"`{prefix}{name}`", "" if field.default_factory else default, field.description
        if inner:
            yield from settings(inner, f"{prefix}{name}{'[]' * (field.default == ())}.")


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def shown(value: object) -> str:
    if isinstance(value, ByteSize):
        return f"`{value.human_readable().replace('.0', '')}`"
    if value in (None, (), msgspec.NODEFAULT):
        return ""
    plain = to_jsonable_python(value, fallback=str)
    return f"`{plain if isinstance(plain, str) else json.dumps(plain)}`"


def variables() -> Iterator[tuple[str, ...]]:
    [definition] = ast.parse(inspect.getsource(HookSettings)).body
    meanings = {
        field.target.id: docstring.value.value
        for field, docstring in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(docstring, ast.Expr)
    }
    for field in msgspec.structs.fields(HookSettings):
        yield f"`SAFEKV_{field.name.upper()}`", shown(field.default), meanings[field.name]


def command(name: str) -> str:
    parser = argparse.ArgumentParser(f"safekv {name}", add_help=False)
    importlib.import_module(f"safekv.commands.{name.replace('-', '_')}").add_arguments(parser)
    summary = COMMANDS[name]
    return f"{summary[0].upper()}{summary[1:]}:\n\n```\n{''.join(usages(parser))}```\n"


def usages(parser: argparse.ArgumentParser) -> Iterator[str]:
    groups = [one for one in parser._actions if isinstance(one, argparse._SubParsersAction)]
    for child in (child for group in groups for child in group.choices.values()):
        yield from usages(child)
    if not groups:
        flags = [action for action in parser._actions if action.dest != "help"]
        # A flag and its value stay on one line.
        words = " ".join([parser.prog, *(usage(flag).replace(" ", "\0") for flag in flags)])
        lines = textwrap.wrap(words, 100, subsequent_indent="    ", break_on_hyphens=False)
        yield "\n".join(lines).replace("\0", " ") + "\n"


def usage(action: argparse.Action) -> str:
    """Python's own wording differs between its versions."""
    value = "|".join(map(str, action.choices or ())) or action.metavar or action.dest.upper()
    value = " ".join(value) if isinstance(value, tuple) else value
    words = [*action.option_strings[-1:], *([] if action.nargs == 0 else [value])]
    text = " ".join(words) + (" ..." if action.nargs in ("*", "+", argparse.REMAINDER) else "")
    is_needed = action.required and action.nargs not in ("*", argparse.REMAINDER)
    return text if is_needed else f"[{text}]"


def all_metrics() -> Iterator[tuple[str, ...]]:
    """Only names and help texts are read, so the values may come from anything."""
    detector = metrics.registry(Stats(MagicMock(clock=lambda: 0)), MagicMock())
    gateway = Metrics(*(MagicMock() for _ in inspect.signature(Metrics).parameters))
    for family in (*detector.collect(), *gateway.registry.collect()):
        if family.name.startswith("safekv_"):
            name = family.name + "_total" * (family.type == "counter")
            yield f"`{name}`", family.type, family.documentation


if __name__ == "__main__":
    print(page(), end="")
