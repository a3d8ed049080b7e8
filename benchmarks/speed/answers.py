"""How far the faster ways of predicting change one model's answers."""

from dataclasses import replace

import dubito
from benchmarks.figures import header, rate, row
from benchmarks.speed.workbench import Workbench
from dubito.export.exported_model import ExportedModel


def measure(bench: Workbench, rounds: int) -> None:
    """Once each, whatever the `rounds`."""
    small, large = bench.skin("test", 300), bench.skin("test", 48, large=True)
    exact, rounded = (
        dubito.load(bench.model("certified"), precision=x) for x in ("float32", "bfloat16")
    )
    exported = ExportedModel.load(bench.export("certified")).predict(small)
    unreduced = replace(rounded, reader=replace(rounded.reader, reduces=False))
    pairs = {
        "Export; model in float32": (exported, exact.predict(small)),
        "Export; model in bfloat16": (exported, rounded.predict(small)),
        "Reduced decoding; full": (rounded.predict(large), unreduced.predict(large)),
    }
    columns = "Same class (%)", "Same choice to accept or refer (%)"
    header("Compared", "Images", *columns, "Largest change in a probability")
    for name, pair in pairs.items():
        ours, theirs = (x.to_pandas() for x in pair)
        same = (rate(ours[x] == theirs[x]) for x in ("prediction", "decision"))
        gaps = (ours.filter(regex="^p_") - theirs.filter(regex="^p_")).abs()
        row(name, len(ours), *same, f"{gaps.max().max():.1g}")
