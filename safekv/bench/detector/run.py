"""Tiers 1 and 2 beside Presidio, on one thread: leaks, clean text kept, and speed.

Speeds are characters per CPU second, one text at a time, with the rivals taking turns.
`by_batch_size` is Tier 2 alone, in wall time. On a GPU, Presidio is left out.
"""

import argparse
import asyncio
import random
import sys
import time
from collections.abc import Callable, Sequence
from importlib.resources import files as package_files
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safekv.bench.detector.batch_sweep import device_name, sweep_batches
from safekv.bench.detector.leak_and_kept import after_guard, leak_and_kept, plot, read_corpus
from safekv.commands.options import add_config
from safekv.errors import UserError
from safekv.settings import load_settings
from safekv.training.rows import Row
from tiers.base import Finding, Passage
from tiers.cascade import Cascade, Verdict
from tiers.classifier.device import choose_device
from tiers.settings import ClassifierSettings, TierSettings, ValidatorSettings

if TYPE_CHECKING:
    from safekv.bench.detector.presidio import Presidio

LOWS = (0.2, 0.3, 0.5, 0.65)
TIMED_CHARS = 200_000
TURN_CHARS = 20_000
BATCH_SIZES = (1, 8, 32, 128, 512)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--corpus", type=Path, nargs="+", metavar="FILE", help="labelled JSON Lines, as for `train`"
    )
    add("--plot", type=Path, metavar="FILE", help="vary `low` too, and draw leak against kept")
    add("--spacy-model", default="en_core_web_lg", metavar="NAME", help="for Presidio")
    add("--device", type=_device, default="cpu", help="for Tier 2: cpu, cuda, cuda:N or auto")
    add("--batch-sizes", type=_size, nargs="+", metavar="N", help="(on a GPU: 1 8 32 128 512)")
    add_config(parser)


def _device(value: str) -> str:
    return ClassifierSettings(device=value).device


def _size(value: str) -> int:
    return ClassifierSettings(batch_size=int(value)).batch_size


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    files = read_corpus(arguments.corpus, arguments.quick)
    tiers = load_settings(arguments.config).detector
    device = choose_device(arguments.device)
    tier2 = tiers.tier2.model_copy(update={"threads": 1, "device": device})
    settings = TierSettings(tier1=tiers.tier1, tier2=tier2, tier3=ValidatorSettings(enabled=False))
    if arguments.plot and device != "cpu":
        raise UserError("--plot draws Presidio too, which runs only with --device cpu")
    presidio = _presidio(arguments.spacy_model) if device == "cpu" else None
    cascade = Cascade(settings)
    system_prompt = (package_files("configs") / "demo_prompt.txt").read_text("utf-8")

    with asyncio.Runner() as runner:

        def judge(text: str) -> Verdict:
            return runner.run(cascade.judge([text]))[0]

        _say("Scoring")
        verdicts = {name: [judge(row.text) for row in rows] for name, rows in files.items()}
        result = _quality(files, verdicts, cascade, tiers.guard_chars, tiers.guard_sentence_chars)
        # A text that is stopped early would flatter the cascade, so only whole ones are timed.
        clean = [
            row.text
            for name, rows in files.items()
            for row, verdict in zip(rows, verdicts[name], strict=True)
            if not row.spans and not verdict.finding
        ]
        if not arguments.corpus:
            clean.append(system_prompt)
        if not clean:
            raise UserError("the corpus holds no clean text that passes, so nothing can be timed")
        random.Random(0).shuffle(clean)
        _say("Timing")
        gates = {}
        if presidio:
            result |= _presidio_quality(files, presidio) | _speeds(clean, judge, cascade, presidio)
            gates["one_thread"] = result.pop("cpu_per_wall_second") < 1.1
            gates["presidio_finds_a_name"] = presidio.boundaries("I am Jane Miller.")[1] is not None
    result |= _growth(system_prompt, settings, 250_000 if arguments.quick else 1_000_000)
    gates["long_texts_read_to_the_end"] = result.pop("read_to_the_end")

    sizes = arguments.batch_sizes or ((tier2.batch_size,) if device == "cpu" else BATCH_SIZES)
    passages = [
        Passage(text, 0, len(text), tier2.low, cascade.rules.allowed_spans(text)) for text in clean
    ]
    result["device"] = device_name(device)
    result["by_batch_size"] = sweep_batches(passages, tier2, sizes, 2 if arguments.quick else 10)
    if arguments.plot:
        _say("Varying the threshold")
        points = {low: _at_threshold(files, cascade, low) for low in LOWS if low <= tier2.high}
        points[tier2.low] = {"leak": result["leak"], "kept": result["kept"]}
        result["by_low"] = {str(low): points[low] for low in sorted(points)}
        plot(result, arguments.plot)
    return result | {"gates": gates}


def _presidio(spacy_model: str) -> "Presidio":
    """Imported late, so that a run on a GPU does not need the `bench` extra."""
    from safekv.bench.detector.presidio import Presidio

    return Presidio(spacy_model)


def _say(stage: str) -> None:
    print(f"{stage}...", file=sys.stderr)


def _start(finding: Finding | None) -> int | None:
    return finding.start if finding else None


def _quality(
    files: dict[str, list[Row]], verdicts: dict[str, list[Verdict]], cascade: Cascade, *guard: int
) -> dict[str, Any]:
    starts = {name: [_start(v.finding) for v in found] for name, found in verdicts.items()}
    rules = {
        name: [_start(cascade.rules.first_match(row.text)) for row in rows]
        for name, rows in files.items()
    }
    doubts = [verdict.in_doubt for found in verdicts.values() for verdict in found]
    return {
        **leak_and_kept(files, starts),
        "in_doubt": sum(doubts) / max(1, len(doubts)),
        "after_guard": after_guard(files, starts, *guard),
        "tier1_alone": leak_and_kept(files, rules),
    }


def _presidio_quality(files: dict[str, list[Row]], presidio: "Presidio") -> dict[str, Any]:
    found = {name: [presidio.boundaries(row.text) for row in rows] for name, rows in files.items()}
    return {
        key: leak_and_kept(files, {name: [pair[at] for pair in found[name]] for name in files})
        for at, key in enumerate(("presidio", "presidio_tuned"))
    }


def _at_threshold(files: dict[str, list[Row]], cascade: Cascade, low: float) -> dict[str, Any]:
    def boundary(text: str) -> int | None:
        return _start(asyncio.run(cascade.judge([text], low))[0].finding)

    result = leak_and_kept(
        files, {n: [boundary(r.text) for r in rows] for n, rows in files.items()}
    )
    return {"leak": result["leak"], "kept": result["kept"]}


def _speeds(
    texts: Sequence[str], judge: Callable[[str], object], cascade: Cascade, presidio: "Presidio"
) -> dict[str, Any]:
    rivals: dict[str, Callable[[str], object]] = {
        "safekv": judge,
        "presidio": presidio.analyse,
        "tier1": cascade.rules.first_match,
        "presidio_patterns": presidio.match_patterns,
    }
    seconds, num_chars, began = dict.fromkeys(rivals, 0.0), 0, time.perf_counter()
    endless = cycle(texts)
    while num_chars < TIMED_CHARS:
        turn = [next(endless)]
        while sum(map(len, turn)) < TURN_CHARS:
            turn.append(next(endless))
        for name, rival in rivals.items():
            seconds[name] += _cpu_seconds(rival, turn)
        num_chars += sum(map(len, turn))
    return {
        "speed_vs_presidio": seconds["presidio"] / seconds["safekv"],
        "tier1_vs_presidio_patterns": seconds["presidio_patterns"] / seconds["tier1"],
        "chars_per_second": {name: round(num_chars / spent) for name, spent in seconds.items()},
        "cpu_per_wall_second": sum(seconds.values()) / (time.perf_counter() - began),
    }


def _growth(text: str, settings: TierSettings, longest: int) -> dict[str, Any]:
    """`growth` is 1 if a long text takes the same time for each character as a short one."""
    # With `high` at its top, a false alarm is only a doubt, and reading goes on.
    tier2 = settings.tier2.model_copy(update={"high": 1})
    cascade = Cascade(settings.model_copy(update={"tier2": tier2}))
    seconds, stops = {}, list[Finding | None]()

    def judge(long: str) -> None:
        passage = Passage(long, 0, len(long), tier2.low, cascade.rules.allowed_spans(long))
        stops.extend(
            (cascade.rules.first_match(long), cascade.classifier.read([passage])[0].private)
        )

    for chars in (longest // 20, longest // 4, longest):
        repeated = (text * (chars // len(text) + 1))[:chars]
        seconds[chars] = _cpu_seconds(judge, [repeated])
    return {
        "seconds_by_chars": {str(chars): spent for chars, spent in seconds.items()},
        "growth": seconds[longest] / seconds[longest // 20] / 20,
        "read_to_the_end": not any(stops),
    }


def _cpu_seconds(work: Callable[[str], object], texts: Sequence[str]) -> float:
    began = time.process_time()
    for text in texts:
        work(text)
    return time.process_time() - began
