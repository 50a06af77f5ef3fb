"""Draws the share of prompt tokens that each cache holds, over the log and by tenant."""

from itertools import islice
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from safekv.estimate.estimate import Estimate
from safekv.terminal import printable

_STYLES = {
    "global": ("One cache for all", "#9aa5b1"),
    "safekv": ("SafeKV", "#1f5a92"),
    "isolated": ("A salt per tenant", "#e0a458"),
}
_TENANTS = 10
_NAME_CHARS = 24
_BAR = 0.27


def draw(estimate: Estimate, result: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    over_time, by_tenant = figure.subplots(1, 2)
    sent = np.maximum(1, np.cumsum([arrival.node.end for arrival in estimate.traffic.arrivals]))
    tenants = dict(islice(result["tenants"].items(), _TENANTS))
    rows = np.arange(len(tenants))
    for offset, (cache, (label, colour)) in enumerate(_STYLES.items(), -1):
        shares = np.cumsum(estimate.replays[cache].cached) / sent
        over_time.plot(np.arange(1, len(sent) + 1), shares, color=colour, label=label)
        widths = [t["cached_tokens"][cache] / (t["prompt_tokens"] or 1) for t in tenants.values()]
        by_tenant.barh(rows + offset * _BAR, widths, _BAR, color=colour)
    over_time.set(title="Prompt tokens cached so far", xlabel="Requests", ylim=(0, 1))
    over_time.yaxis.set_major_formatter(PercentFormatter(1))
    by_tenant.set(title="For the largest tenants", xlim=(0, 1))
    by_tenant.xaxis.set_major_formatter(PercentFormatter(1))
    by_tenant.set_yticks(
        rows, [printable(name[-_NAME_CHARS:]) for name in tenants], parse_math=False
    )
    by_tenant.invert_yaxis()
    for axes in (over_time, by_tenant):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
