"""`safekv estimate`: what would SafeKV save on this log, and what would it expose?"""

import argparse
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from safekv.commands.log_options import FILE_HELP, BadRows, add_model, positive, progress_bar
from safekv.commands.options import add_config, add_json
from safekv.errors import UserError
from safekv.estimate import declare, report
from safekv.estimate.estimate import Estimate, estimate
from safekv.estimate.replay import Setup
from safekv.estimate.traffic import Traffic, turns
from safekv.request_log import Renderer, Request, read_log
from safekv.settings import Settings, load_settings
from serving_hooks.templates import TemplateError, read_templates, render

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_NOTES = {
    "requests_without_tenant": "name no tenant, so each of their rows counts as a tenant of its "
    "own. That overstates the gain if it is not so: name the field with --tenant-field.",
    "requests_without_time": "have no time, so each is replayed a second after the one above it.",
    "requests_with_media": "hold an image, a sound or a file, and count only up to it.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", type=Path, help=FILE_HELP)
    add_model(parser, required=True)
    add("--cache-tokens", type=positive, metavar="N", help="the cache's size (default: unlimited)")
    add("--voters", default="all", metavar="all|none|A,B", help="who votes (default: all)")
    add("--tenant-field", metavar="KEY", help="where a row names its tenant, such as metadata.org")
    add("--turns", action="store_true", help="each row is a whole conversation: replay its turns")
    add("--plot", type=Path, metavar="FILE", help="draw the figures in a .png, .svg or .pdf file")
    add("--declare", type=Path, metavar="FILE", help="draft declared prefixes in this new file")
    add("--full", action="store_true", help="show every tenant, and all promoted text")
    add_config(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    _check_outputs(arguments)
    settings, bad_rows = load_settings(arguments.config), BadRows()
    with progress_bar() as progress:
        traffic = _read(arguments, bad_rows, progress)
        if not traffic.arrivals:
            raise UserError(f"{arguments.log} holds no request that can be replayed")

        def track(counts: Iterable[int], title: str) -> Iterable[int]:
            return progress.track(counts, len(traffic.arrivals), description=title)

        setup = _setup(arguments, settings, traffic)
        found = estimate(traffic, setup, settings.detector, track, settings.state_dir)
    result = found.as_json() | {"bad_rows": bad_rows.count}
    if arguments.json:
        print(json.dumps(result, indent=2))
    else:
        console = Console(highlight=False)
        for section in report.sections(result, is_full=arguments.full):
            console.print(section, soft_wrap=isinstance(section, Text))
    for key, note in _NOTES.items():
        if result[key]:
            print(f"safekv: {result[key]:,} requests {note}", file=sys.stderr)
    try:
        _write_files(arguments, found, result)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None
    return bad_rows.exit_status()


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Before the replay, which may take minutes."""
    for path in filter(None, (arguments.plot, arguments.declare)):
        if not path.parent.is_dir():
            raise UserError(f"{path}: there is no folder {path.parent}")
    if arguments.plot and arguments.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise UserError(f"--plot takes a name that ends in {', '.join(_PLOT_SUFFIXES)}")
    if arguments.declare and arguments.declare.exists():
        raise UserError(f"{arguments.declare} exists; --declare writes only a new file")


def _read(arguments: argparse.Namespace, bad_rows: BadRows, progress: Progress) -> Traffic:
    size = arguments.log.stat().st_size if arguments.log.is_file() else None
    task = progress.add_task("Reading", total=size)
    traffic = Traffic(Renderer(arguments.model, arguments.chat_template))

    def add(request: Request) -> None:
        for one in turns(request) if arguments.turns else [request]:
            traffic.add(one)

    rows = read_log(
        arguments.log, arguments.tenant_field, lambda done: progress.update(task, completed=done)
    )
    for _ in bad_rows.skip(rows, add):
        pass
    return traffic


def _setup(arguments: argparse.Namespace, settings: Settings, traffic: Traffic) -> Setup:
    names = {name.strip() for name in arguments.voters.split(",")} - {""}
    keyword = arguments.voters.strip().lower()
    voters = None if keyword == "all" else set() if keyword == "none" else names
    if unknown := (voters or set()) - {arrival.tenant for arrival in traffic.arrivals}:
        raise UserError(f"--voters names tenants that the log lacks: {', '.join(sorted(unknown))}")
    try:
        templates = read_templates(settings.declared) if settings.declared else []
        declared = [render(one, traffic.renderer.tokenizer).token_ids for one in templates]
    except TemplateError as error:
        raise UserError(error) from None
    block_size = arguments.block_size or settings.engine.block_size
    return Setup(block_size, arguments.cache_tokens, voters, declared)


def _write_files(arguments: argparse.Namespace, found: Estimate, result: dict[str, Any]) -> None:
    if path := arguments.declare:
        drafts = declare.draft(found)
        text = (declare.as_json if path.suffix.lower() == ".json" else declare.as_toml)(drafts)
        # It holds tenants' text that nobody has reviewed yet.
        with open(path, "x", encoding="utf-8", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            file.write(text)
        print(f"safekv: prefixes drafted in {path}, for review: {len(drafts)}", file=sys.stderr)
    if arguments.plot:
        from safekv.estimate.plot import draw

        draw(found, result).savefig(arguments.plot)
