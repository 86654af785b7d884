"""Plots each side's throughput as a fraction of the matmul ceiling, grouped by workload."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from report import side_label
from sides import RUNTIME, STOCK, TUNED

COLORS = {RUNTIME: "#1f6fb2", STOCK: "#c4c4c4", TUNED: "#808080"}
BAR_WIDTH = 0.27


def draw_chart(shares: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    sides = [side for side in COLORS if any(side in group for group in shares.values())]
    for index, side in enumerate(sides):
        offset = (index - (len(sides) - 1) / 2) * BAR_WIDTH
        bars = {x + offset: group[side] for x, group in enumerate(shares.values()) if side in group}
        drawn = axes.bar(
            list(bars), list(bars.values()), BAR_WIDTH, color=COLORS[side], label=side_label(side)
        )
        axes.bar_label(drawn, fmt="{:.0%}", fontsize=9)
    axes.set_xticks(range(len(shares)), list(shares))
    axes.set_ylim(0, max(1, axes.get_ylim()[1]))
    axes.set_ylabel("share of the ceiling")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(sides), frameon=False)
    # Keeping text as text makes the file small. The salt makes equal results give equal bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None})
