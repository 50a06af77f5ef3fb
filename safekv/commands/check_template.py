"""`safekv check-template`: where does the shared part of each declared prefix end?"""

import argparse
import json
from pathlib import Path
from typing import Any

from safekv.commands.log_options import BadRows, add_model
from safekv.commands.options import add_json
from safekv.errors import UserError
from safekv.request_log import Renderer, read_log
from serving_hooks.templates import BOUNDARY, Prefix, TemplateError, read_templates, render

_CONTEXT_CHARACTERS = 60
_BLOCK_SIZE = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the declared prefixes, in TOML or JSON")
    add_model(parser, required=True)
    meaning = "a log of requests: count those that begin with each prefix, and fail on none"
    parser.add_argument("--requests", type=Path, metavar="FILE", help=meaning)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    renderer, bad_rows = Renderer(arguments.model, arguments.chat_template), BadRows()
    try:
        templates = read_templates(arguments.file)
        if not templates:
            raise UserError(f"{arguments.file}: it lists no `prefixes`, so nothing was checked")
        prefixes = [render(template, renderer.tokenizer) for template in templates]
    except TemplateError as error:
        raise UserError(error) from None
    block_size = arguments.block_size or _BLOCK_SIZE
    results = [
        {"name": template.name, **_check(prefix, renderer.tokenizer, block_size)}
        for template, prefix in zip(templates, prefixes, strict=True)
    ]
    if arguments.requests:
        heads = [p.token_ids[: r["shared_tokens"]] for p, r in zip(prefixes, results, strict=True)]
        counts = _count_requests(arguments.requests, heads, renderer, bad_rows)
        results = [result | {"requests": n} for result, n in zip(results, counts, strict=True)]
    passed = not any(map(_fails, results))
    if arguments.json:
        print(json.dumps({"passed": passed, "prefixes": results}, indent=2))
    else:
        print("\n\n".join(map(_describe, results)))
    return bad_rows.exit_status() or int(not passed)


def _fails(result: dict[str, Any]) -> bool:
    return bool(result["fields_before_boundary"]) or result.get("requests") == 0


def _count_requests(
    path: Path, heads: list[list[int]], renderer: Renderer, bad_rows: BadRows
) -> list[int]:
    counts = [0] * len(heads)
    for _, token_ids in bad_rows.skip(read_log(path), renderer.token_ids):
        for number, head in enumerate(heads):
            counts[number] += bool(head) and token_ids[: len(head)] == head
    return counts


def _check(prefix: Prefix, tokenizer: Any, block_size: int) -> dict[str, Any]:
    num_blocks = len(prefix.token_ids) // block_size
    shared = prefix.token_ids[: num_blocks * block_size]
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
    fields, outcome = result["fields_before_boundary"], "FAIL" if _fails(result) else "ok"
    lines = [
        f"{outcome}  {result['name']!r}: {result['public_tokens']} public"
        f" tokens, of which {result['shared_tokens']} fill whole blocks and are shared",
        f"  last block ends  {result['last_shared']!r}",
        f"  public up to     {result['last_public']!r}",
        f"  private from     {result['first_private']!r}",
    ]
    if "requests" in result:
        lines.append(f"  requests that begin with it: {result['requests']:,}")
    if fields:
        lines.append(
            f"  {BOUNDARY} lies past {', '.join(fields)}. Engines stop at the first field;"
            " move the fields down or the marker up."
        )
    if not result["shared_tokens"]:
        lines.append("  The public part is shorter than one block, so nothing is shared.")
    return "\n".join(lines)
