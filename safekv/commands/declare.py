"""`safekv declare`: shares what requests have in common on every engine, with no votes."""

import argparse
import asyncio
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

import msgspec

from safekv.admin_client import has_pinned
from safekv.commands import remote
from safekv.commands.options import add_json
from safekv.commands.table import print_table
from safekv.declared_requests import heads
from safekv.errors import UserError
from safekv.request_log import Request, read_requests
from safekv.request_log.apis import convert
from safekv.request_log.request import Json, strings
from safekv.request_log.rows import Row, read_rows
from safekv.settings import load_settings
from safekv.terminal import printable
from serving_hooks.templates import Template, TemplateError, parse_templates, read_templates
from tiers.cascade import Cascade
from tiers.findings import MAX_FINDINGS, find_all
from tiers.settings import TierSettings

_ENGINE_SECONDS = 60
_TOML_PREFIXES = re.compile(r"^\s*\[\[\s*prefixes\s*\]\]", re.MULTILINE)
_HEADINGS = ("Declared prefix", "From", "Tokens", "Made by", "Pinned on", "Borrowers", "Saved")


class Declaration(NamedTuple):
    body: Json
    """For `POST /v1/declare`."""
    text: str
    """All that it could make public."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group(required=True)
    meaning = "a request, a log of them, or a file of declared prefixes"
    action.add_argument("file", nargs="?", type=Path, help=meaning)
    action.add_argument("--list", action="store_true", help="show the declared prefixes")
    action.add_argument("--remove", metavar="NAME", help="stop sharing one of them")
    meaning = "one name for all its rows; by default each row's `name`, or the file's"
    parser.add_argument("--name", help=meaning)
    parser.add_argument("--yes", action="store_true", help="declare flagged text too")
    parser.add_argument("--model", help="not needed: each engine follows its own model")
    add_json(parser)
    remote.add_remote(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.file:
        return declare(arguments, _read(arguments.file, arguments.name))
    if arguments.remove is not None:
        remote.post(arguments, "undeclare", name=arguments.remove)
        _wait_for_engines(arguments)
    _print(arguments, remote.get(arguments, "declared"))
    return 0


def from_rows(rows: Iterable[Request], name: str | None, default: str = "") -> list[Declaration]:
    """One for each name. `name` is for all rows, and `default` for those that have none."""
    named: dict[str, list[Request]] = {}
    for row in rows:
        named.setdefault(name or row.name or default, []).append(row)
    found = []
    for key, some in named.items():
        bodies = heads(some)
        requests = [convert(dict(body))[0] for body in bodies]
        found.append(Declaration({"name": key, "requests": bodies}, _common_text(requests)))
    return found


def declare(
    arguments: argparse.Namespace, found: Sequence[Declaration], *, is_public: bool = False
) -> int:
    """Returns the exit status. Text that `is_public` by its origin is not put to the tiers."""
    names = [one.body["name"] for one in found]
    if not all(name.strip() and len(name) <= 128 for name in names):
        raise UserError("a name has 1 to 128 characters; give one with --name")
    remote.get(arguments, "declared")  # A wrong address should not cost a run of the tiers.
    if not (is_public or _is_accepted(arguments, found)):
        return 1
    for one in found:
        remote.post(arguments, "declare", **one.body)
    has_errors = _wait_for_engines(arguments)
    answer = remote.get(arguments, "declared")
    of_requests = {one.body["name"] for one in found if "requests" in one.body}
    rendered = {one["name"] for one in answer["declared"] if "template" in one["made_by"]}
    if guessed := ", ".join(map(repr, sorted(of_requests & rendered))):
        cause = "" if has_errors else ": the detector's settings name no `gateway.upstream`"
        _say(f"The engine did not make the tokens of {guessed}{cause}.")
        _say("The tokenizer's own chat template did, so requests may not match them.")
    _print(arguments, answer)
    has_failed = any(one["name"] in names and not one["tokens"] for one in answer["declared"])
    return int(has_errors and has_failed)


def _read(path: Path, name: str | None) -> list[Declaration]:
    try:
        if path.suffix.lower() == ".toml" or _is_json_of_prefixes(path):
            templates = read_templates(path)
        else:
            rows = read_requests(path)
            if not (rows[0].is_whole_file and _TOML_PREFIXES.search(str(rows[0].prompt))):
                return from_rows(rows, name, path.stem)
            templates = parse_templates(str(rows[0].prompt), path)
    except TemplateError as error:
        raise UserError(error) from None
    names = [one.name for one in templates]
    if not names:
        raise UserError(f"{path} holds no prefix")
    if name and names[1:]:
        raise UserError(f"{path} names its {len(names):,} prefixes itself, so leave out --name")
    if twice := [one for one in names if names.count(one) > 1]:
        raise UserError(f"{path}: two prefixes are named {twice[0]!r}; one would replace the other")
    return [_from_template(one, name or one.name) for one in templates]


def _is_json_of_prefixes(path: Path) -> bool:
    first = next(read_rows(path), None) if path.is_file() else None
    return isinstance(first, Row) and isinstance(first.value, dict) and "prefixes" in first.value


def _from_template(template: Template, name: str) -> Declaration:
    texts = strings([template.text, template.system, list(map(_said, template.messages))])
    text = "\n".join([*texts, _as_json(template.tools), _as_json(template.chat_template_kwargs)])
    return Declaration(msgspec.to_builtins(template) | {"name": name}, text)


def _common_text(requests: list[Request]) -> str:
    """What each part has in common. A chat template chooses their order, so all are read."""

    def parts(request: Request) -> list[str]:
        # Engines may move a later system message to the top.
        system = [one for one in request.messages if one["role"] in ("system", "developer")]
        chats = ["\n".join(strings(list(map(_said, some)))) for some in (request.messages, system)]
        return [
            str(request.prompt or ""),
            *chats,
            *map(_as_json, (request.tools, request.template_options)),
        ]

    columns = zip(*map(parts, requests), strict=True)
    prompt, chat, system, *others = (commonprefix(column) for column in columns)  # noqa: RUF071
    return "\n".join(filter(None, [prompt, chat, "" if system in chat else system, *others]))


def _said(message: Json) -> Json:
    return {key: value for key, value in message.items() if key != "role"}


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""


def _is_accepted(arguments: argparse.Namespace, found: Sequence[Declaration]) -> bool:
    allowed = [one["value"] for one in remote.get(arguments, "allowed")["allowed"]]
    flags = list(_flags(load_settings(arguments.config).detector, allowed, found))
    _say("\n".join(flags) or "The tiers flag nothing in it.")
    if arguments.yes or not flags:
        return True
    if not sys.stdin.isatty():
        _say("Nothing is declared, since any tenant could confirm these. --yes accepts them.")
        return False
    print("Any tenant could confirm these. Declare it? [y/N] ", end="", file=sys.stderr)
    return sys.stdin.readline().strip().lower().startswith("y")


def _flags(
    settings: TierSettings, allowed: list[str], found: Sequence[Declaration]
) -> Iterator[str]:
    """Tier 3 could take minutes to calibrate, and the operator may as well see the doubts."""
    cascade = Cascade(TierSettings(tier1=settings.tier1, tier2=settings.tier2))
    rules = cascade.rules.allowing(allowed)
    for body, text in found:
        place = f"{printable(body['name'])}: " if found[1:] else ""
        findings = find_all(rules, cascade.classifier, text, settings.tier2.low)
        for one in findings:
            yield f"{place}Tier {one.tier} flags {text[one.start : one.end][:80]!r} ({one.reason})"
        if len(findings) == MAX_FINDINGS:
            yield f"{place}There may be more."


def _wait_for_engines(arguments: argparse.Namespace) -> bool:
    """Returns whether an engine has an error to show."""
    with suppress(TimeoutError):
        asyncio.run(remote.client(arguments).until(has_pinned, _ENGINE_SECONDS))
    status = remote.get(arguments, "status")
    if not any(engine["connected"] for engine in status["engines"]):
        _say("No engine is connected. Each gets the declared prefixes when it connects.")
    elif not has_pinned(status):
        _say("The engines are still at work. `safekv declare --list` shows when they are done.")
    errors = [(one["name"], error) for one in status["engines"] for error in one["declared_errors"]]
    for name, error in errors:
        _say(f"safekv: {name!r}: {error!r}")
    return bool(errors)


def _print(arguments: argparse.Namespace, answer: Json) -> None:
    if getattr(arguments, "json", False):
        print(json.dumps(answer, indent=2))
    elif answer["declared"]:
        print_table(_HEADINGS, map(_row, answer["declared"]))
    else:
        print("No prefix is declared.")


def _row(one: Json) -> Sequence[object]:
    tokens = f"{one['tokens']:,}" if one["tokens"] else ""
    pinned = f"{one['pinned']} of {one['engines']}"
    use = f"{one['borrowers']:,}", f"{one['saved_tokens']:,}"
    return one["name"], one["source"], tokens, ", ".join(one["made_by"]), pinned, *use


def _say(text: str) -> None:
    print(text, file=sys.stderr)
