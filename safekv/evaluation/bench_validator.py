"""What Tier 3 adds, on pairs of chats in which only an earlier turn makes the last one private.

It asks the server under `detector.tier3.url`, or else runs `--model` on the embedded engine.
"""

import argparse
import asyncio
import secrets
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from detector.web import listen, serving
from safekv.commands.options import add_config
from safekv.settings import Settings, load_settings
from safekv.training.rows import Row, read_rows
from serving_hooks.settings import HookSettings
from tiers.base import Finding
from tiers.cascade import Cascade, Verdict
from tiers.settings import ValidatorSettings

SAMPLE = Path(__file__).with_name("history_sample.jsonl")
QUICK_ROWS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="for the embedded engine (default: that of the settings)")
    add_config(parser)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    rows = read_rows(SAMPLE)[: QUICK_ROWS if arguments.quick else None]
    return asyncio.run(_measure(load_settings(arguments.config), arguments.model, rows))


async def _measure(settings: Settings, model: str | None, rows: list[Row]) -> dict[str, Any]:
    texts, is_private = [row.text for row in rows], [r.spans[0].kind != "weak" for r in rows]
    tiers = settings.detector.model_copy(update={"tier3": ValidatorSettings(enabled=False)})
    without = await Cascade(tiers).judge(texts)
    async with AsyncExitStack() as stack:
        tier3 = settings.detector.tier3
        if tier3.url is None:
            url = await _start_engine(stack, settings, model or settings.engine.model)
            tier3 = ValidatorSettings(url=f"{url}/v1", timeout_seconds=600)
        cascade = Cascade(tiers.model_copy(update={"tier3": tier3}))
        print("Calibrating...", file=sys.stderr)
        await stack.enter_async_context(cascade)
        is_calibrated, verdicts = cascade.validator.calibrated, await cascade.judge(texts)
        print("Asking about each marked span...", file=sys.stderr)
        salt, spans = secrets.token_hex(16), [row.spans[0] for row in rows]
        scores = [
            await cascade.validator.score(text, Finding(span.start, span.end, 2, "sample"), salt)
            for text, span in zip(texts, spans, strict=True)
        ]

    # No answer means private.
    odds = [1.0 if score is None else score for score in scores]
    private = [score for score, label in zip(odds, is_private, strict=True) if label]
    harmless = [score for score, label in zip(odds, is_private, strict=True) if not label]
    return {
        "pairs": len(private),
        "calibrated": is_calibrated,
        "without_tier3": _counts(without, is_private),
        "with_tier3": _counts(verdicts, is_private),
        "model_alone": {
            "roc_auc": fmean((p > h) + (p == h) / 2 for p in private for h in harmless),
            "private_cleared": sum(score < tier3.clear_below for score in private),
            "harmless_cleared": sum(score < tier3.clear_below for score in harmless),
        },
        "gates": {"model_answered": any(score is not None for score in scores)},
    }


async def _start_engine(stack: AsyncExitStack, settings: Settings, model: str) -> str:
    from safekv.embedded.server import create_app

    print(f"Loading {model}...", file=sys.stderr)
    engine = settings.engine.model_copy(update={"model": model})
    app = await asyncio.to_thread(create_app, engine, HookSettings())
    socket = stack.enter_context(listen("127.0.0.1", 0, "engine"))
    return await stack.enter_async_context(serving(app, socket))


def _counts(verdicts: list[Verdict], is_private: list[bool]) -> dict[str, int]:
    shared = [label for v, label in zip(verdicts, is_private, strict=True) if not v.finding]
    return {
        "private_shared": shared.count(True),
        "harmless_shared": shared.count(False),
        "in_doubt": sum(verdict.in_doubt for verdict in verdicts),
    }
