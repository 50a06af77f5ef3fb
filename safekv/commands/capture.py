"""`safekv capture`: runs a client twice, and declares what its two requests have in common."""

import argparse
import json
import os
import platform
import re
import shutil
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from safekv.capture import registries
from safekv.capture.client import SHIPPED, Program, read_client
from safekv.capture.recorder import Json, capture
from safekv.capture.sandbox import Installed, NoSandbox
from safekv.commands import remote
from safekv.errors import UserError
from safekv.request_log.apis import convert

_MAX_NAME_CHARS = 128
_ANY_MODEL = "default"
_SYSTEM = {"Darwin": "macos"}.get(platform.system(), platform.system().lower())
_SDK_VARIABLES = (
    *("OPENAI_BASE_URL={url}/v1", "OPENAI_API_BASE={url}/v1", "OPENAI_API_KEY=none"),
    *("ANTHROPIC_BASE_URL={url}", "ANTHROPIC_API_KEY=none"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="+",
        metavar="CLIENT[@VERSION]",
        help=f"one of {', '.join(SHIPPED)}; a client's .yaml file; or -- and your own command",
    )
    parser.add_argument("--name", type=_name, help="default: CLIENT@VERSION OS MODEL")
    parser.add_argument("--model", help="as tenants name it; default: each engine's model")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write the requests here, and declare nothing"
    )
    parser.add_argument(
        "--keep", type=_count, default=5, metavar="N", help="releases to keep declared (default: 5)"
    )
    parser.add_argument(
        "--terminal", action="store_true", help="run it on a terminal, in its interactive mode"
    )
    parser.add_argument("--yes", action="store_true", help="declare a command's flagged text too")
    parser.add_argument(
        "--no-sandbox", action="store_true", help="let it reach the network and your files"
    )
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    out: Path | None = arguments.out
    if out and (out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK)):
        raise UserError(f"--out: cannot write {out}")
    first, *others = arguments.words
    client, version = re.findall(r"(?s)^(.*?)(?:@(\w[\w.+-]*))?$", first)[0]
    is_file = client.lower().endswith((".yaml", ".yml"))
    path = Path(client) if is_file else SHIPPED.get(client.lower())
    # A scheduler's time limit must end the program too, and delete its files.
    former = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if path and not others:
            return _capture_client(arguments, path, version or None)
        if not arguments.name:
            raise UserError(
                f"give one client ({', '.join(SHIPPED)}), a client's .yaml file,"
                " or --name NAME -- COMMAND"
            )
        return _capture_command(arguments)
    except NoSandbox as error:
        raise UserError(f"{error}. On a machine with no secrets, give --no-sandbox") from None
    finally:
        signal.signal(signal.SIGTERM, former)


def _capture_client(arguments: argparse.Namespace, path: Path, wanted: str | None) -> int:
    client, models = read_client(path), _models(arguments)
    if arguments.name and len(models) > 1:
        raise UserError("the engines serve several models, so --name needs --model")
    stem = path.stem
    if arguments.terminal:
        if not client.terminal_command:
            raise UserError(f"{path.name} has no `terminal_command`: capture it without --terminal")
        client = client.model_copy(update={"command": client.terminal_command})
        stem += "-terminal"
    version = registries.find_release(client, wanted)
    names = {m: arguments.name or f"{stem}@{version} {_SYSTEM} {m}" for m in models}
    if any(len(name) > _MAX_NAME_CHARS for name in names.values()):
        raise UserError(f"the name would have over {_MAX_NAME_CHARS} characters: give --name")
    is_update = not (wanted or arguments.name or arguments.out)
    declared = _declared_names(arguments) if is_update else []
    for name in sorted({*names.values()} & {*declared}):
        _say(f"{name} is declared already.")
    if missing := {model: name for model, name in names.items() if name not in declared}:
        rows = []
        with tempfile.TemporaryDirectory() as folder:
            installed = Installed(Path(folder, "client"), registries.runtime_folders(client))
            _say(f"Installing {client.package} {version}")
            registries.install(client, version, installed.folder)
            for model, name in missing.items():
                _say(f"Running {name} twice")
                rows += capture(name, client, model, installed, **_run_options(arguments))
        # Anyone can run a client, so its text is public whatever the tiers make of it.
        if status := _deliver(arguments, rows, is_public=True):
            return status
    for name in names.values() if is_update else ():
        for old in _other_releases(name, declared)[arguments.keep - 1 :]:
            remote.post(arguments, "undeclare", name=old)
            _say(f"Removed {old}.")
    return 0


def _capture_command(arguments: argparse.Namespace) -> int:
    program, *words = arguments.words
    if not (found := shutil.which(program)):
        raise UserError(f"{program}: no such client or program")
    # The command runs in an empty folder, from which relative paths would lead nowhere.
    words = [str(Path(w).absolute()) if os.path.isfile(w) else w for w in words]  # noqa: PTH113
    command = Program(command=(str(Path(found).absolute()), *words), variables=_SDK_VARIABLES)
    model = _models(arguments)[0]
    rows = capture(arguments.name, command, model, None, **_run_options(arguments))
    return _deliver(arguments, rows, is_public=False)


def _run_options(arguments: argparse.Namespace) -> dict[str, bool]:
    return {"sandbox": not arguments.no_sandbox, "terminal": arguments.terminal}


def _models(arguments: argparse.Namespace) -> list[str]:
    models = sorted({arguments.model or _ANY_MODEL} if arguments.out else remote.models(arguments))
    # A client's settings files hold the name between quotes.
    if not all(re.fullmatch(r"[\w/.][\w/.:@+=-]*", model) for model in models):
        raise UserError("--model: a name may hold letters, digits and any of / . : @ + = _ -")
    return models


def _other_releases(name: str, declared: list[str]) -> list[str]:
    """The names that differ from `name` in their version alone, newest first."""
    client, _, rest = re.findall(r"(.*?)@(\S+)( .*)", name)[0]
    pattern = re.compile(rf"{re.escape(client)}@(\S+){re.escape(rest)}")
    versions = {old: found[1] for old in declared if (found := pattern.fullmatch(old))}
    versions.pop(name, None)
    return sorted(versions, key=lambda old: registries.release_order(versions[old]), reverse=True)


def _deliver(arguments: argparse.Namespace, rows: list[Json], *, is_public: bool) -> int:
    if not arguments.out:
        return _declare(arguments, rows, is_public=is_public)
    try:
        arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows))
    except OSError as error:
        raise UserError(f"{arguments.out}: {error.strerror}") from None
    _say(f"Wrote {len(rows)} requests to {arguments.out}.")
    return 0


def _declared_names(arguments: argparse.Namespace) -> list[str]:
    declared = remote.get(arguments, "declared")["declared"]
    return [one["name"] for one in declared if one["source"] == "command"]


def _declare(arguments: argparse.Namespace, rows: list[Json], *, is_public: bool) -> int:
    from safekv.commands import declare  # It loads the tiers, which --out does without.

    try:
        requests = [replace(one, name=row["name"]) for row in rows for one in convert(dict(row))]
    except ValueError as error:
        raise UserError(f"the recorded request cannot be read: {error}") from None
    return declare.declare(arguments, declare.from_rows(requests, None), is_public=is_public)


def _name(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= _MAX_NAME_CHARS):
        raise argparse.ArgumentTypeError(f"a name has 1 to {_MAX_NAME_CHARS} printable characters")
    return text


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("expected a whole number, 1 or more")
    return int(text)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
