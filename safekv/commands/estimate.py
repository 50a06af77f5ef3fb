"""`safekv estimate`: what would SafeKV save on this log, and what would it expose?"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from safekv.commands.log_options import FILE_HELP, BadRows, add_model, positive, progress_bar
from safekv.commands.options import add_config, add_json
from safekv.errors import UserError
from safekv.estimate import declared, drafts, report
from safekv.estimate.estimate import Estimate, estimate, running_tiers
from safekv.estimate.replay import Setup
from safekv.estimate.tokenizer import EngineTokenizer, LocalTokenizer
from safekv.estimate.traffic import Traffic, turns
from safekv.request_log import Engine, Renderer, Request, read_log
from safekv.request_log.rows import SUPPORTED
from safekv.settings import Settings, load_settings

_KEY_VARIABLE = "SAFEKV_ENGINE_KEY"
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_NOTES = {
    "requests_without_tenant": "name no tenant, so each of their rows counts as a tenant of its "
    "own. That overstates the gain if it is not so: name the field with --tenant-field.",
    "requests_without_time": "have no time, so each is replayed a second after the one above it.",
    "requests_with_media": "hold an image, a sound or a file, and count only up to it.",
    "requests_before_declarations": "come before every name in the --declared log, whose times "
    "say when each is declared. To declare them from the start, remove those times.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", type=Path, help=FILE_HELP)
    add_model(parser, required=False)
    meaning = f"have this engine make the tokens; its API key, if any, is in {_KEY_VARIABLE}"
    add("--engine", metavar="URL", help=meaning)
    meaning = "requests to declare: each `name` from its time on, as `safekv declare` would"
    add("--declared", type=Path, metavar="LOG", help=meaning)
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
    _check_options(arguments)
    settings, bad_rows = load_settings(arguments.config), BadRows()
    model, engine = arguments.model or settings.engine.model, None
    if arguments.engine:
        engine = Engine(arguments.engine, os.environ.get(_KEY_VARIABLE), arguments.model)
        model = arguments.model or engine.model.get("root") or engine.model["id"]
    # With an engine, the model's files are read only for a file of templates.
    renderer = Renderer(model, arguments.chat_template)
    traffic = Traffic(EngineTokenizer(engine) if engine else LocalTokenizer(renderer))
    with progress_bar() as progress:
        _read(arguments, traffic, bad_rows, progress)
        setup = _setup(arguments, settings, traffic, renderer)
        task = progress.add_task("Loading the tiers", total=None)
        with running_tiers(traffic, settings) as stops:
            found = estimate(
                traffic,
                setup,
                stops,
                draft_for=renderer if arguments.declare else None,
                on_step=lambda title: progress.update(task, description=title),
            )
    first = min((one.time for one in setup.declared), default=traffic.arrivals[0].time)
    result = {
        "model": model,
        "tokens_from": "engine" if engine else "tokenizer",
        "engine_routes": sorted(engine.routes) if engine else [],
        **found.as_json(),
        "requests_before_declarations": sum(one.time < first for one in traffic.arrivals),
        "bad_rows": bad_rows.count,
    }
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


def _check_options(arguments: argparse.Namespace) -> None:
    """Before the replay, which may take minutes."""
    if not (arguments.model or arguments.engine or arguments.config):
        raise UserError("name the model with --model, or a running engine with --engine")
    if arguments.engine and arguments.chat_template:
        raise UserError("--engine uses the engine's own template; leave --chat-template out")
    for path in filter(None, (arguments.plot, arguments.declare)):
        if not path.parent.is_dir():
            raise UserError(f"{path}: there is no folder {path.parent}")
    if arguments.plot and arguments.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise UserError(f"--plot takes a name that ends in {', '.join(_PLOT_SUFFIXES)}")
    if arguments.declare and arguments.declare.exists():
        raise UserError(f"{arguments.declare} exists; --declare writes only a new file")


def _read(
    arguments: argparse.Namespace, traffic: Traffic, bad_rows: BadRows, progress: Progress
) -> None:
    size = arguments.log.stat().st_size if arguments.log.is_file() else None
    task = progress.add_task("Reading", total=size)

    def add(request: Request) -> None:
        if request.is_whole_file:
            raise UserError(f"{request.place} is plain text, and no log. {SUPPORTED}")
        for one in turns(request) if arguments.turns else [request]:
            traffic.add(one)

    rows = read_log(
        arguments.log, arguments.tenant_field, lambda done: progress.update(task, completed=done)
    )
    for _ in bad_rows.skip(rows, add):
        pass
    if not traffic.arrivals:
        raise UserError(f"{arguments.log} holds no request that can be replayed")
    traffic.finish()


def _setup(
    arguments: argparse.Namespace, settings: Settings, traffic: Traffic, renderer: Renderer
) -> Setup:
    names = {name.strip() for name in arguments.voters.split(",")} - {""}
    keyword = arguments.voters.strip().lower()
    voters = None if keyword == "all" else set() if keyword == "none" else names
    if unknown := (voters or set()) - {arrival.tenant for arrival in traffic.arrivals}:
        raise UserError(f"--voters names tenants that the log lacks: {', '.join(sorted(unknown))}")
    prefixes = (
        declared.from_templates(settings.declared, traffic, renderer) if settings.declared else []
    )
    prefixes += declared.from_log(arguments.declared, traffic) if arguments.declared else []
    block_size = arguments.block_size or settings.engine.block_size
    return Setup(
        block_size,
        settings.detector.min_tenants,
        settings.detector.vote_seconds,
        arguments.cache_tokens,
        voters,
        prefixes,
    )


def _write_files(arguments: argparse.Namespace, found: Estimate, result: dict[str, Any]) -> None:
    if path := arguments.declare:
        text = (drafts.as_json if path.suffix.lower() == ".json" else drafts.as_toml)(found.drafts)
        # It holds tenants' text that nobody has reviewed yet.
        with open(path, "x", encoding="utf-8", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            file.write(text)
        print(
            f"safekv: prefixes drafted in {path}, for review: {len(found.drafts)}", file=sys.stderr
        )
    if arguments.plot:
        from safekv.estimate.plot import draw

        draw(found, result).savefig(arguments.plot)
