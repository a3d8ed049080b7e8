"""The README's plot: accuracy on melanoma by condition, beside the LaDiNE paper's figures.

Run: python benchmarks/shift_plot.py DEFAULT/metrics.json LADINE/metrics.json OUT.png
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

PAPER = {
    "clean": 94.18,
    "contrast=0.7": 93.14,
    "lowres=4": 91.17,
    "lowres=8": 90.24,
    "noise=0.5": 73.16,
    "noise=1": 69.93,
}
SERIES = (("Dubito's default", "#1b5e91", -0.18), ("Dubito's ladine", "#d9730d", 0))

if __name__ == "__main__":
    *sources, out = sys.argv[1:]
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(PAPER))
    for source, (name, colour, offset) in zip(sources, SERIES, strict=True):
        conditions = json.loads(Path(source).read_text())["conditions"]
        found = [conditions[condition] for condition in PAPER]
        value, low, high = (
            100 * np.array([[x["accuracy"], *x["intervals"]["accuracy"]] for x in found]).T
        )
        axes.errorbar(
            places + offset, value, [value - low, high - value], fmt="o", color=colour, label=name
        )
    published = "LaDiNE paper (other test images, trained from scratch)"
    axes.errorbar(places + 0.18, list(PAPER.values()), fmt="D", color="grey", ms=5, label=published)
    axes.set_xticks(places, PAPER)
    axes.set(ylabel="Accuracy (%)", ylim=(45, 100))
    axes.set_title(
        f"Melanoma, trained on clean images: {found[0]['n']:,} test images, 95% intervals", size=10
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(loc="lower left", frameon=False, fontsize=9)
    figure.savefig(out, dpi=130)
