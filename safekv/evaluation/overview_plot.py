"""Draws speed beside leakage, from the JSON of `safekv bench workloads` and `safekv bench probes`.

The first needs `--three-voters`.

python -m safekv.evaluation.overview_plot workloads.json probes.json docs/benchmarks.png
"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

NAMES = {
    "global": "One cache for all",
    "isolated": "A salt per tenant",
    "fixed_prompt": "Fixed shared prompt",
    "cache_solidarity": "CacheSolidarity",
    "safekv": "SafeKV, detected tenants",
}
_DEFAULT = "SafeKV, default tenants\n(three others vote)"
_BAR = 0.38


def draw(workloads: dict[str, Any], probes: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(9.6, 4.3), dpi=110, layout="constrained")
    speed, leakage = figure.subplots(1, 2, sharey=True)

    def throughput(workload: str) -> list[float]:
        rows = [*(("on_engine", name) for name in NAMES), ("three_voters", "safekv")]
        return [
            warm[name]["tokens_per_second"] / warm["global"]["tokens_per_second"]
            for race, name in rows
            for warm in [workloads[race][workload]["warm"]]
        ]

    def confirmed(group: str) -> list[float]:
        found, default = probes["on_engine"]["confirmation"], probes["default_policy"]
        by_accounts = default.get("on_engine", default["without_a_model"])["found"][group]
        worst = max(each["rate"] for each in by_accounts.values())
        return [*(found[name][group]["confirmed"]["rate"] for name in NAMES), worst]

    _panel(
        speed,
        "Warm throughput, against one cache for all",
        ("One system prompt", "#8fb8de", throughput("system_prompt")),
        ("Changing documents", "#1f5a92", throughput("changing")),
    )
    _panel(
        leakage,
        "Guesses that a prober confirmed",
        ("Invented secrets", "#b2381f", confirmed("secrets")),
        ("Confidential text", "#eeb59f", confirmed("confidential")),
    )
    labels = [*NAMES.values(), _DEFAULT]
    speed.set_yticks(range(len(labels)), labels)
    for label in speed.get_yticklabels()[-2:]:
        label.set_fontweight("bold")
    speed.invert_yaxis()
    is_real = workloads["engine"] == probes["engine"] == "vllm"
    source = "Measured on vLLM on a CPU, with SmolLM2-135M" if is_real else "Simulated"
    figure.supxlabel(source, fontsize=8.5, color="#666666", x=0.99, ha="right")
    return figure


def _panel(axes: Any, title: str, *series: tuple[str, str, list[float]]) -> None:
    for number, (label, colour, shares) in enumerate(series):
        places = [row + (number - 0.5) * _BAR for row in range(len(shares))]
        bars = axes.barh(places, shares, _BAR, color=colour, label=label)
        axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3, fontsize=9)
    axes.set_title(title, fontsize=10.5, loc="left", fontweight="bold")
    axes.set(xlim=(0, 1.22), xticks=[])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    style = {"frameon": False, "fontsize": 9, "handlelength": 1, "columnspacing": 1}
    axes.legend(loc="upper left", bbox_to_anchor=(-0.02, 0.02), ncols=2, **style)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("workloads", "probes", "picture"):
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()
    results = (json.loads(path.read_bytes()) for path in (paths.workloads, paths.probes))
    draw(*results).savefig(paths.picture)
