"""`safekv check-template`: where does the shared part of each declared prefix end?"""

import argparse
import json
from pathlib import Path
from typing import Any

from safekv.commands.options import add_json
from safekv.errors import UserError
from safekv.pretrained import load_pretrained
from serving_hooks.templates import BOUNDARY, Prefix, TemplateError, read_templates, render

_CONTEXT_CHARACTERS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the declared prefixes, in TOML or JSON")
    parser.add_argument("--model", required=True, help="the model's name on the hub, or its folder")
    parser.add_argument(
        "--block-size", type=int, default=16, metavar="TOKENS", help="the engine's (default: 16)"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.block_size < 1:
        raise UserError("--block-size must be at least 1")
    try:
        templates = read_templates(arguments.file)
        if not templates:
            raise UserError(f"{arguments.file}: it lists no `prefixes`, so nothing was checked")
        tokenizer = _load_tokenizer(arguments.model)
        results = [
            {"name": template.name, **_check(render(template, tokenizer), tokenizer, arguments)}
            for template in templates
        ]
    except TemplateError as error:
        raise UserError(error) from None
    passed = not any(result["fields_before_boundary"] for result in results)
    if arguments.json:
        print(json.dumps({"passed": passed, "prefixes": results}, indent=2))
    else:
        print("\n\n".join(map(_describe, results)))
    return 0 if passed else 1


def _check(prefix: Prefix, tokenizer: Any, arguments: argparse.Namespace) -> dict[str, Any]:
    num_blocks = len(prefix.token_ids) // arguments.block_size
    shared = prefix.token_ids[: num_blocks * arguments.block_size]
    return {
        "public_tokens": len(prefix.token_ids),
        "shared_tokens": len(shared),
        "shared_blocks": num_blocks,
        "last_shared": tokenizer.decode(shared)[-_CONTEXT_CHARACTERS:],
        "last_public": prefix.text[: prefix.boundary][-_CONTEXT_CHARACTERS:],
        "first_private": prefix.text[prefix.boundary :][:_CONTEXT_CHARACTERS],
        "fields_before_boundary": prefix.fields_before_marker,
    }


def _describe(result: dict[str, Any]) -> str:
    fields = result["fields_before_boundary"]
    lines = [
        f"{'FAIL' if fields else 'ok'}  {result['name']!r}: {result['public_tokens']} public"
        f" tokens, of which {result['shared_tokens']} fill whole blocks and are shared",
        f"  last block ends  {result['last_shared']!r}",
        f"  public up to     {result['last_public']!r}",
        f"  private from     {result['first_private']!r}",
    ]
    if fields:
        lines.append(
            f"  {BOUNDARY} lies past {', '.join(fields)}. Engines stop at the first field;"
            " move the fields down or the marker up."
        )
    if not result["shared_tokens"]:
        lines.append("  The public part is shorter than one block, so nothing is shared.")
    return "\n".join(lines)


def _load_tokenizer(model: str) -> Any:
    from transformers import AutoTokenizer

    try:
        return load_pretrained(AutoTokenizer, model)
    except ValueError as error:
        raise UserError(error) from None
