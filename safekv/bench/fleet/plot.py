"""Draws the result of `safekv bench fleet`: cached tokens beside time to first token."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

_CACHES = {
    "isolated": ("A salt per tenant", "#e0a458"),
    "safekv": ("SafeKV", "#1f5a92"),
    "global": ("One cache for all\n(leaks)", "#9aa5b1"),
}
_SEEDS: dict[str, Any] = {"facecolor": "white", "edgecolor": _CACHES["safekv"][1], "hatch": "////"}
_SAFEKV_ROW = list(_CACHES).index("safekv")


def draw(result: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(9.6, 3.1), dpi=110, layout="constrained")
    cached, waited = figure.subplots(1, 2, sharey=True)
    percent = 100 / result["prompt_tokens"]
    _panel(
        cached,
        "Prompt tokens cached",
        {name: percent * tokens for name, tokens in result["cached_tokens"].items()},
        -percent * result["seed_tokens"],
        "%",
    )
    _panel(
        waited,
        "Mean time to a first turn's first token",
        result["first_turn_ttft_ms"],
        1000 * result["seed_seconds"] / result["first_turns"],
        " ms",
    )
    cached.set_yticks(range(len(_CACHES)), [label for label, _ in _CACHES.values()])
    cached.get_yticklabels()[_SAFEKV_ROW].set_fontweight("bold")
    cached.invert_yaxis()
    seeds = Patch(
        label="Seeds: SafeKV computes each declared prefix once, before it is asked for", **_SEEDS
    )
    fleet = "made-up " * (result["log"] == "made up")
    source = f"{result['requests']:,} {fleet}requests of {result['tenants']:,} default tenants"
    figure.legend(
        handles=[seeds],
        loc="outside lower center",
        frameon=False,
        fontsize=9,
        title=f"{source}, replayed on {result['engine']}",
        title_fontsize=9,
    )
    return figure


def _panel(axes: Any, title: str, values: dict[str, float], seeds: float, unit: str) -> None:
    """`seeds` is what they add to SafeKV's value, or take from it."""
    axes.barh(
        range(len(_CACHES)),
        [values[name] for name in _CACHES],
        0.6,
        color=[c for _, c in _CACHES.values()],
    )
    with_seeds = values["safekv"] + seeds
    axes.barh(_SAFEKV_ROW, seeds, 0.6, left=values["safekv"], linewidth=0.5, **_SEEDS)
    for row, name in enumerate(_CACHES):
        label, end = f" {values[name]:,.0f}{unit}", values[name]
        if row == _SAFEKV_ROW:
            label, end = f"{label}\n {with_seeds:,.0f}{unit} with seeds", max(end, with_seeds)
        axes.text(end, row, label, va="center", fontsize=9.5)
    axes.set_title(title, fontsize=10.5, loc="left", fontweight="bold")
    axes.set(xlim=(0, 1.4 * max(with_seeds, *values.values()) or 1), xticks=[])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
