"""`safekv explain`: one prompt, coloured up to its boundary, and what the boundary costs."""

import argparse
import asyncio
import json
import re
from bisect import bisect_right
from pathlib import Path
from typing import Any

import transformers
from jinja2 import TemplateError
from rich.console import Console
from rich.text import Text

from safekv.commands.options import add_config, add_json
from safekv.commands.prompt_file import Prompt, read_prompts
from safekv.errors import UserError
from safekv.settings import load_settings
from tiers.cascade import Cascade, Verdict
from tiers.classifier.hub_model import from_pretrained
from tiers.guard import Guard
from tiers.settings import TierSettings

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ADVICE = "If the value is public, put it on an allow-list. If not, move it later in the prompt."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("file", type=Path, nargs="?", help="text, chat JSON or JSON Lines; - for standard input")
    source("--text", help="the prompt itself")
    add("--id", help="which row of a file that holds several")
    add("--model", help="whose tokenizer and chat template to use (default: the engine's)")
    add_config(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    settings, prompt = load_settings(arguments.config), _chosen_prompt(arguments)
    model = arguments.model or settings.engine.model
    tokenizer = from_pretrained(transformers.AutoTokenizer, model, "--model")
    text = _SURROGATE.sub("\ufffd", _rendered(prompt, tokenizer))
    verdict = asyncio.run(_judge(settings.detector, text))

    tokens = tokenizer(
        text, add_special_tokens=not prompt.messages, return_offsets_mapping=True, verbose=False
    )
    ends = [end for _, end in tokens["offset_mapping"]]
    found = verdict.finding
    guard = Guard(text, settings.detector.guard_chars, settings.detector.guard_sentence_chars)
    num_clear = bisect_right(ends, guard.shared_chars(found.start)) if found else len(ends)
    block_size = settings.engine.block_size
    num_shared = num_clear - num_clear % block_size
    report = {
        "private_from": found and found.start,
        "tier": found and found.tier,
        "reason": verdict.reason,
        "tokens": len(ends),
        "shared_tokens": num_shared,
        "lost_tokens": len(ends) - len(ends) % block_size - num_shared,
    }
    if arguments.json:
        print(json.dumps(report))
    else:
        console = Console(soft_wrap=True, highlight=False)
        console.print(_coloured(text, ends[num_shared - 1] if num_shared else 0, verdict))
        console.print(Text(_summary(text, report, block_size)))
    return 0


def _chosen_prompt(arguments: argparse.Namespace) -> Prompt:
    if arguments.text is not None:
        return Prompt("text", arguments.text)
    prompts = read_prompts(arguments.file)
    chosen = [prompt for prompt in prompts if arguments.id in (None, str(prompt.id))]
    if len(chosen) > 1:
        raise UserError(f"{arguments.file} holds {len(chosen)} prompts; choose one with --id")
    if not chosen:
        raise UserError(f"{arguments.file} holds no such prompt")
    return chosen[0]


def _rendered(prompt: Prompt, tokenizer: Any) -> str:
    if not (prompt.messages and tokenizer.chat_template) or prompt.ends_in_media:
        return prompt.text
    options = {"tools": prompt.tools, "tokenize": False, "add_generation_prompt": True}
    try:
        return str(tokenizer.apply_chat_template(list(prompt.messages), **options))
    except (TemplateError, ValueError) as error:
        raise UserError(f"the model's chat template refuses this chat: {error}") from None


async def _judge(settings: TierSettings, text: str) -> Verdict:
    async with Cascade(settings) as cascade:
        return (await cascade.judge([text]))[0]


def _coloured(text: str, shared_chars: int, verdict: Verdict) -> Text:
    """Brackets mark the span too, for output that has no colour."""
    text = _CONTROL.sub("\ufffd", text.replace("\r", " "))
    if not (found := verdict.finding):
        return Text.assemble((text[:shared_chars], "green"), (text[shared_chars:], "yellow"))
    return Text.assemble(
        (text[:shared_chars], "green"),
        (text[shared_chars : found.start], "yellow"),
        (f"⟦{text[found.start : found.end]}⟧", "bold white on red"),
        (text[found.end :], "dim"),
    )


def _summary(text: str, report: dict[str, Any], block_size: int) -> str:
    shared = f"{report['shared_tokens']:,} of {report['tokens']:,} tokens may be shared"
    if (offset := report["private_from"]) is None:
        return f"\nNothing private was found. {shared}, in whole blocks of {block_size}."
    line = text.count("\n", 0, offset) + 1
    return (
        f"\nTier {report['tier']} ({report['reason']}) stops sharing on line {line}, at character "
        f"{offset:,}.\n{shared}, and {report['lost_tokens']:,} are lost by it.\n{_ADVICE}"
    )
