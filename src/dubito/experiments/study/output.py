"""A study's folder."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from dubito.data.phantoms import is_phantom
from dubito.experiments.plotting import plot_style
from dubito.experiments.study.figures import FIGURES
from dubito.experiments.study.label_review import rank_labels
from dubito.experiments.study.prose import main_findings
from dubito.experiments.study.results import Results
from dubito.experiments.study.tables import TABLES, study_tables
from dubito.experiments.tables import write_rows
from dubito.model.model import Model
from dubito.model.unfinished import is_unfinished, saved_first
from dubito.report.page import render
from dubito.storage.folder import check_destination
from dubito.support.launch import is_main_process
from dubito.support.outputs import Drafts, Input, Outputs, as_inputs, refuse_inside, writing

_COMMAND = "study"
_FILES = ("report.html", "study.json", "predictions.csv", "label-review.csv")


def study_files(folder: Path, inputs: Sequence[Input], force: bool) -> Outputs:
    """Checked, and with them the place of the model."""
    refuse_inside(folder, *inputs)
    names = [
        *_FILES,
        *(f"tables/{name}.csv" for name in TABLES),
        *(f"figures/{name}.{kind}" for name in FIGURES for kind in ("svg", "png")),
    ]
    outputs = Outputs(_COMMAND, [folder / name for name in names], inputs, force)
    outputs.check()
    may_replace = force or is_unfinished(folder / "model", _COMMAND)
    check_destination(folder / "model", may_replace, as_inputs(*inputs))
    return outputs


def save_study(results: Results, model: Model, folder: Path, force: bool) -> None:
    if not is_main_process():
        return model.save(folder / "model")  # it waits for the main process
    outputs = study_files(folder, results.design.dataset.inputs, force)
    with ExitStack() as after_renames, writing(outputs) as drafts:
        tables = study_tables(results)
        for name, table in tables.items():
            write_rows(drafts, folder / "tables" / f"{name}.csv", table.records())
        write_rows(drafts, folder / "predictions.csv", results.table.shown())
        write_rows(drafts, folder / "label-review.csv", rank_labels(results))
        text = json.dumps(results.metrics, indent=1, allow_nan=False)
        drafts.write_text(folder / "study.json", text + "\n")
        page = render(
            "study.html",
            design=results.design,
            metrics=results.metrics,
            first=results.first,
            findings=main_findings(results),
            tables=tables,
            figures=dict(_write_figures(results, drafts, folder / "figures")),
            guarantee=model.guarantee,
            synthetic=any(is_phantom(case.path) for case in results.design.cases),
        )
        drafts.write_text(folder / "report.html", page)
        after_renames.enter_context(saved_first(model, folder / "model", _COMMAND, force))
    return None


def _write_figures(results: Results, drafts: Drafts, folder: Path) -> Iterator[tuple[str, str]]:
    """Each one's name, and its SVG in base 64 for the page."""
    for name, draw in FIGURES.items():
        with plot_style():
            if (figure := draw(results)) is None:
                continue
            figure.savefig(drafts[folder / f"{name}.png"])
            figure.set_layout_engine("none")  # the layout is done, and takes most of the time
            figure.savefig(drafts[folder / f"{name}.svg"], metadata={"Date": None})
        yield name, base64.b64encode(drafts[folder / f"{name}.svg"].read_bytes()).decode()
