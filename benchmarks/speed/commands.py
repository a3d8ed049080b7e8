"""Each command as a whole process, start-up included, on small inputs and on large ones."""

import tempfile
from pathlib import Path

from benchmarks.figures import header, row
from benchmarks.speed.timing import cost_of
from benchmarks.speed.workbench import QUICK, Workbench


def measure(bench: Workbench, rounds: int) -> None:
    """Once each, whatever the `rounds`."""
    model, reduced = bench.model("usual"), ("--set", "options.full_size=false")
    header("Command", "Small: CPU seconds", "GB", "Large: CPU seconds", "GB")
    with tempfile.TemporaryDirectory() as scratch:

        def show(name: str, *commands: tuple) -> None:
            costs = [
                cost_of(*command, "--out", Path(tempfile.mkdtemp(dir=scratch), _output(command)))
                for command in commands
            ]
            cells = [f"{x:.1f}" for cost in costs for x in cost]
            row(name, *cells, *[""] * (4 - len(cells)))

        folders = bench.skin("test", 48), bench.skin("test", 48, large=True)
        ones = [min(folder.glob("*/*")) for folder in folders]
        show("`inspect`", *(("inspect", x) for x in folders))
        show("`train --preset fast`", *(("train", x, *QUICK, *reduced) for x in folders))
        show("`predict`", *(("predict", model, x) for x in folders))
        show("`predict`, one image", *(("predict", model, x) for x in ones))
        show("One image, from an export", *(("predict", bench.export(), x) for x in ones))
        maps = (("predict", model, x, "--maps", tempfile.mkdtemp(dir=scratch)) for x in ones)
        show("One image, with `--maps`", *maps)
        shift = ("--shift", "noise=0.5")
        show("`evaluate`, one shift", *(("evaluate", model, x, *shift) for x in folders))
        show("`adapt`", *(("adapt", model, x, "--site", "B") for x in folders))
        show("`study --folds 2`", *(("study", x, *QUICK, *reduced, "--folds", 2) for x in folders))
        show("`export`", ("export", model))
        volumes = bench.volumes()
        cases = volumes["MP4 clip"], volumes["NIfTI, 512 x 512 x 100"]
        show("`predict`: a clip; a NIfTI", *(("predict", bench.model("volumes"), x) for x in cases))
        slides = min(bench.tissue(False).glob("*/*")), bench.data / "formats/cmu_small_region.svs"
        show("`predict`: 4 tiles; an SVS", *(("predict", bench.model("slides"), x) for x in slides))


def _output(command: tuple) -> str:
    return "rows.csv" if command[0] == "predict" else "out"
