"""The README's plot: accuracy and the share accepted, by condition.

Run: python benchmarks/shift_plot.py RESULTS/metrics.json OUT.png
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

SERIES = {
    "accuracy": ("Classified correctly", "#1b5e91", "o"),
    "coverage": ("Accepted, at a promised 3% error", "#d9730d", "s"),
    "accepted_error": ("Wrong, among the accepted", "#555555", "D"),
}

if __name__ == "__main__":
    source, out = sys.argv[1:]
    conditions = json.loads(Path(source).read_text())["conditions"]
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(conditions))
    for key, (name, colour, marker) in SERIES.items():
        table = [[found[key], *found["intervals"][key]] for found in conditions.values()]
        value, low, high = 100 * np.transpose(table)
        errors = [value - low, high - value]
        axes.errorbar(places, value, errors, fmt=marker, color=colour, ms=5, label=name)
    axes.set_xticks(places, conditions)
    axes.set(ylabel="%", ylim=(-3, 102))
    axes.set_title(f"Melanoma: {conditions['clean']['n']:,} test images, 95% intervals", size=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="center left", bbox_to_anchor=(0, 0.35), frameon=False, fontsize=9)
    figure.savefig(out, dpi=130)
