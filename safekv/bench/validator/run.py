"""What Tier 3 adds: its calibration, and leak and kept with and without it.

It asks the server under `detector.tier3.url`, or else runs `--model` on the embedded engine.
"""

import argparse
import asyncio
import secrets
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from detector.web import listen, serving
from safekv.bench.detector.leak_and_kept import leak_and_kept, read_corpus
from safekv.commands.options import add_config
from safekv.errors import UserError
from safekv.settings import Settings, load_settings
from safekv.training.rows import Row
from serving_hooks.scope import validator_salt
from serving_hooks.settings import HookSettings
from tiers.cascade import Cascade, Verdict
from tiers.settings import ValidatorSettings
from tiers.validator.client import Validator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", help="for the embedded engine (default: that of the settings)")
    add("--corpus", type=Path, nargs="+", metavar="FILE", help="labelled JSON Lines")
    add_config(parser)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    files = read_corpus(arguments.corpus, arguments.quick)
    return asyncio.run(_measure(load_settings(arguments.config), arguments.model, files))


async def _measure(
    settings: Settings, model: str | None, files: dict[str, list[Row]]
) -> dict[str, Any]:
    salt = validator_salt(secrets.token_bytes(), "")
    cascade = Cascade(
        settings.detector.model_copy(update={"tier3": ValidatorSettings()}), salt=salt
    )
    without = {name: await cascade.judge([r.text for r in rows]) for name, rows in files.items()}
    async with AsyncExitStack() as stack:
        tier3 = settings.detector.tier3
        if tier3.url is None:
            model = model or settings.engine.model
            url = await _start_engine(stack, settings, model)
            tier3 = ValidatorSettings(url=f"{url}/v1", timeout_seconds=600)
        validator = cascade.validator = Validator(tier3, settings.state_dir)
        stack.push_async_callback(validator.close)
        print("Calibrating...", file=sys.stderr)
        await validator.calibrate(salt)
        record, cut_off = validator.calibration, validator.cut_off
        if record is None or not record.is_finished:
            raise UserError(f"Tier 3 cannot be measured: {validator.problem or 'it is turned off'}")
        print("Asking about the doubts...", file=sys.stderr)
        with_tier3 = {
            name: [
                (await cascade.judge([row.text]))[0] if verdict.in_doubt else verdict
                for row, verdict in zip(rows, without[name], strict=True)
            ]
            for name, rows in files.items()
        }
    return {
        "calibrated": cut_off is not None,
        "problem": validator.problem,
        "model_alone": {
            "questions": len(record.scores),
            "thinks": record.thinks,
            "roc_auc": record.roc_auc,
            "cut_off": cut_off,
            "private_cleared": record.num_cleared(cut_off or 0, is_private=True),
            "harmless_cleared": record.num_cleared(cut_off or 0, is_private=False),
        },
        "without_tier3": _figures(files, without),
        "with_tier3": _figures(files, with_tier3),
        "gates": {"model_answered": min(record.scores) < 1},
    }


async def _start_engine(stack: AsyncExitStack, settings: Settings, model: str) -> str:
    from safekv.embedded.server import create_app

    print(f"Loading {model}...", file=sys.stderr)
    engine = settings.engine.model_copy(update={"model": model})
    app = await asyncio.to_thread(create_app, engine, HookSettings())
    socket = stack.enter_context(listen("127.0.0.1", 0, "engine"))
    return await stack.enter_async_context(serving(app, socket))


def _figures(files: dict[str, list[Row]], verdicts: dict[str, list[Verdict]]) -> dict[str, Any]:
    judged = [pair for name in files for pair in zip(files[name], verdicts[name], strict=True)]
    shared = [row for row, verdict in judged if not verdict.finding]
    starts = {n: [v.finding.start if v.finding else None for v in vs] for n, vs in verdicts.items()}
    return leak_and_kept(files, starts) | {
        "private_shared": sum(any(span.kind != "weak" for span in row.spans) for row in shared),
        "harmless_shared": sum(not row.spans for row in shared),
        "in_doubt": sum(verdict.in_doubt for _, verdict in judged),
    }
