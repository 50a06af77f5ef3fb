"""`safekv explain`: all that the tiers flag in one prompt, and what the first of it costs."""

import argparse
import asyncio
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from safekv.commands import remote
from safekv.commands.log_options import FILE_HELP, BadRows, add_model
from safekv.commands.options import add_json
from safekv.errors import UserError
from safekv.local_tiers import local_cascade
from safekv.request_log import BadRow, Rendered, Renderer, Request, read_log
from safekv.request_log.blocks import SharedBlocks, shared_blocks
from safekv.request_log.boundary import Boundary, find_boundaries
from safekv.settings import Settings, load_settings
from safekv.terminal import printable
from tiers.base import Finding
from tiers.findings import MAX_FINDINGS, find_all, settle_all

_ADVICE = "Allow a public value on the dashboard or in a rule file. Move a private one later."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("file", type=Path, nargs="?", help=FILE_HELP)
    source("--text", help="the prompt itself")
    parser.add_argument("--id", help="which row of a file that holds several: its id, or its line")
    add_model(parser, required=False)
    meaning = "also ask the running detector what this prompt would borrow now, and why no more"
    parser.add_argument("--live", action="store_true", help=meaning)
    meaning = "with --live: whose prompt it is (default: a new tenant with the default policy)"
    parser.add_argument("--tenant", metavar="NAME", help=meaning)
    remote.add_remote(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.live and (arguments.tenant or arguments.admin or arguments.ready_file):
        raise UserError("--tenant, --admin and --ready-file go with --live")
    settings, bad_rows = load_settings(arguments.config), BadRows()
    if not (request := _chosen_request(arguments, bad_rows)):
        return bad_rows.exit_status()
    engine = _live_engine(arguments) if arguments.live else dict(settings.engine)
    renderer = Renderer(arguments.model or engine["model"], arguments.chat_template)
    block_size = arguments.block_size or engine["block_size"]
    live = None
    if arguments.live:
        question = {"tenant": arguments.tenant, "model": engine["model"]}
        live = remote.post(arguments, "explain", token_ids=renderer.token_ids(request), **question)
    allowed = _allowed_values(arguments)
    boundary, findings = asyncio.run(_find(settings, allowed, request, renderer.render(request)))
    blocks = shared_blocks(boundary, renderer, settings.detector, block_size)
    if arguments.json:
        report = _report(boundary, blocks) | {"findings": list(map(asdict, findings))}
        print(json.dumps(report | ({"live": live} if live else {})))
    else:
        console = Console(soft_wrap=True, highlight=False)
        console.print(_coloured(boundary, findings, blocks.shared_chars))
        console.print(Text("\n" + _summary(boundary, blocks, block_size)))
        if findings and not boundary.left_out:
            console.print(Text(f"\n{_listed(boundary.prompt.text, findings)}\n{_ADVICE}"))
        if live:
            console.print(Text("\n" + printable(_live_summary(live))))
    return bad_rows.exit_status()


def _live_engine(arguments: argparse.Namespace) -> dict[str, Any]:
    """`--model` may also be a folder with the tokenizer of the one model that is served."""
    engines: dict[str, dict[str, Any]] = {
        engine["model"]: engine for engine in remote.get(arguments, "status")["engines"]
    }
    if not engines:
        raise UserError("no engine is connected to the detector, so nothing promoted is lent")
    if arguments.model not in engines and len(engines) > 1:
        raise UserError(f"name one of the engines' models with --model: {', '.join(engines)}")
    return engines.get(arguments.model) or next(iter(engines.values()))


def _report(boundary: Boundary, blocks: SharedBlocks) -> dict[str, Any]:
    found = boundary.verdict.finding
    return {
        "private_from": boundary.offset,
        "tier": found and found.tier,
        "reason": boundary.reason,
        "tokens": blocks.tokens,
        "shared_tokens": blocks.shared_tokens,
        "lost_tokens": blocks.lost_tokens,
    } | ({"field": boundary.left_out.name} if boundary.left_out else {})


def _live_summary(live: dict[str, Any]) -> str:
    who = repr(live["tenant"]) if live["tenant"] else "a new tenant"
    if live["tenant"] and not live["is_listed"]:
        who += ", which the settings and the keys do not list"
    lines = [f"Now, for {who}, with the policy `{live['policy']}`:"]
    lines += [f"  On {', '.join(one['engines'])}: {one['message']}" for one in live["answers"]]
    return "\n".join(lines)


def _chosen_request(arguments: argparse.Namespace, bad_rows: BadRows) -> Request | None:
    if arguments.text is not None:
        return Request(prompt=arguments.text)
    chosen, num_chosen = None, 0
    for row in read_log(arguments.file):
        if isinstance(row, BadRow):
            bad_rows.add(row)
        elif arguments.id in (None, str(row.id)):
            chosen, num_chosen = row, num_chosen + 1
    if num_chosen > 1:
        advice = "choose one with --id" if arguments.id is None else "they have the same id"
        raise UserError(f"{arguments.file} holds {num_chosen:,} prompts; {advice}")
    if not (chosen or bad_rows.count):
        raise UserError(f"{arguments.file} holds no such prompt")
    return chosen


def _allowed_values(arguments: argparse.Namespace) -> list[str] | None:
    """Those that the running detector allows, if it is asked."""
    if not arguments.live:
        return None
    return [one["value"] for one in remote.get(arguments, "allowed")["allowed"]]


async def _find(
    settings: Settings, allowed: list[str] | None, request: Request, prompt: Rendered
) -> tuple[Boundary, list[Finding]]:
    async with local_cascade(settings, allowed) as cascade:
        [boundary] = await find_boundaries(cascade, [(request, prompt)])
        text = (boundary.left_out or prompt).text if boundary.verdict.finding else ""
        found = find_all(cascade.rules, cascade.classifier, text, settings.detector.tier2.low)
        return boundary, await settle_all(cascade.validator, text, found, cascade.salt)


def _coloured(boundary: Boundary, findings: list[Finding], shared_chars: int) -> Text:
    """Brackets mark the spans too, for output that has no colour."""
    text, left_out, end = printable(boundary.prompt.text), boundary.left_out, 0
    if left_out:
        shown = Text.assemble((text[:shared_chars], "green"), (text[shared_chars:], "yellow"))
        shown.append(f"\n{left_out.name!r}: ", "dim")
        text = printable(left_out.text)
    else:
        end = findings[0].start if findings else len(text)
        shown = Text.assemble(
            (text[:end][:shared_chars], "green"), (text[shared_chars:end], "yellow")
        )
    for one in findings:
        shown.append(text[end : one.start], "dim")
        shown.append(f"⟦{text[one.start : (end := one.end)]}⟧", "bold white on red")
    return shown.append(text[end:], "dim")


def _listed(text: str, findings: list[Finding]) -> str:
    lines = []
    for one in findings:
        line, quote = text.count("\n", 0, one.start) + 1, text[one.start : one.end][:80]
        lines.append(f"Line {line}: Tier {one.tier} flags {quote!r} ({one.reason})")
    return "\n".join(lines + ["There may be more."] * (len(findings) == MAX_FINDINGS))


def _summary(boundary: Boundary, blocks: SharedBlocks, block_size: int) -> str:
    shared = f"{blocks.shared_tokens:,} of {blocks.tokens:,} tokens may be shared"
    if not (found := boundary.verdict.finding):
        before = " before the first image, sound or file, where sharing stops"
        before = before if boundary.prompt.ends_in_media else ""
        return f"Nothing private was found{before}. {shared}, in whole blocks of {block_size}."
    cause = f"Tier {found.tier} ({boundary.reason})"
    if boundary.left_out:
        return (
            f"{cause} flags {boundary.left_out.name!r}, which this model's prompt leaves out. "
            f"{shared}.\nUnder a chat template that prints it, sharing stops there."
        )
    line = boundary.prompt.text.count("\n", 0, found.start) + 1
    return (
        f"{cause} stops sharing on line {line}, at character {found.start:,}.\n"
        f"{shared}, and {blocks.lost_tokens:,} are lost by it."
    )
