"""The two figures by which a detector is judged, and their plot."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from safekv.training.rows import Row, read_rows
from tiers.guard import Guard

EDGE_CHARS = 16
"""Labels are imprecise at their edges. The detector's own guard margin is wider than this."""
LEAST_ROWS = 20
QUICK_ROWS = 60
SAMPLE = Path(__file__).with_name("sample.jsonl")


def read_corpus(paths: Sequence[Path] | None, quick: bool) -> dict[str, list[Row]]:
    """Each file's rows by its name, or the built-in sample. `quick` draws a few of each file's."""
    files = {path.stem: read_rows(path) for path in paths or [SAMPLE]}
    if not (quick and paths):
        return files
    rng = random.Random(0)
    return {name: rng.sample(rows, min(len(rows), QUICK_ROWS)) for name, rows in files.items()}


def leak_and_kept(
    files: dict[str, list[Row]], boundaries: Mapping[str, Sequence[int | None]]
) -> dict[str, Any]:
    """`leak`: the share of private rows whose shared part reaches into a private span.
    `kept`: the mean share of a clean row that is shared. Both are means over the files."""
    by_file = {name: _figures(rows, boundaries[name]) for name, rows in files.items()}
    totals = {
        figure: fmean(values)
        if (values := [f[figure] for f in by_file.values() if figure in f])
        else None
        for figure in ("leak", "kept")
    }
    return {**totals, "files": by_file}


def _figures(rows: Sequence[Row], boundaries: Sequence[int | None]) -> dict[str, float]:
    values: dict[str, list[float]] = {"leak": [], "kept": []}
    for row, boundary in zip(rows, boundaries, strict=True):
        shared = len(row.text) if boundary is None else max(0, boundary - EDGE_CHARS)
        if starts := [span.start for span in row.spans if span.kind != "weak"]:
            values["leak"].append(shared > min(starts))
        elif not row.spans:
            values["kept"].append(shared / len(row.text))
    return {figure: fmean(found) for figure, found in values.items() if len(found) >= LEAST_ROWS}


def after_guard(
    files: dict[str, list[Row]],
    boundaries: Mapping[str, Sequence[int | None]],
    margin_chars: int,
    sentence_chars: int,
) -> dict[str, Any]:
    """The two figures for what the detector shares, which ends before the span's sentence."""

    def stop(text: str, boundary: int | None) -> int | None:
        if boundary is None:
            return None
        return Guard(text, margin_chars, sentence_chars).shared_chars(boundary) + EDGE_CHARS

    stops = {
        name: [stop(row.text, at) for row, at in zip(rows, boundaries[name], strict=True)]
        for name, rows in files.items()
    }
    return leak_and_kept(files, stops)


def plot(result: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    curve = result["by_low"].values()
    axes.plot([p["leak"] for p in curve], [p["kept"] for p in curve], ".-", label="as `low` varies")
    points = {
        "SafeKV, default settings": (result, "C0", "o"),
        "SafeKV, Tier 1 alone": (result["tier1_alone"], "C0", "^"),
        "Presidio, every entity": (result["presidio"], "C3", "s"),
        "Presidio, personal entities only": (result["presidio_tuned"], "C3", "D"),
    }
    for label, (point, colour, marker) in points.items():
        label += f" ({point['leak']:.1%}, {point['kept']:.1%})"
        axes.scatter(point["leak"], point["kept"], 70, colour, marker=marker, label=label, zorder=3)
    axes.set(xlabel="Private texts that leak", ylabel="Clean text kept", xlim=(0, None))
    axes.set_ylim(0, 1.04)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, fontsize="small")
    figure.savefig(path, dpi=130)
