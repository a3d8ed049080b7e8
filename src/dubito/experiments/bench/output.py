"""Running a plan into a folder of tables and plots."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dubito.evaluation.table import Row
from dubito.experiments.bench.plan import TOPICS
from dubito.experiments.bench.plots import draw
from dubito.experiments.bench.running import Bench
from dubito.experiments.bench.summary import summarise
from dubito.experiments.bench.tables import UNFINISHED, as_markdown
from dubito.experiments.tables import write_rows
from dubito.support.files import destination, holds_data
from dubito.support.outputs import Input, Outputs, writing

_TABLES = ("predictions.csv", "results.csv", "summary.csv", "tables.md")


def bench_files(bench: Bench, folder: Path, inputs: Sequence[Input], force: bool) -> Outputs:
    names = [*_TABLES, *{f"{topic}.png" for topic in bench.plan.report}]
    tables = [source.labels for source in bench.plan.data.values()]
    return Outputs("bench", [folder / name for name in names], [*inputs, *tables], force)


def run_into(bench: Bench, outputs: Outputs) -> str:
    """Give the tables as Markdown.

    They are saved after each model, unless that would replace those of a finished run.
    """
    folder = outputs.files[0].parent
    tables = destination(folder / "tables.md")
    keeps_earlier = holds_data(tables) and UNFINISHED.encode() not in tables.read_bytes()
    rows: list[Row] = []
    predictions: list[Row] = []
    for finished, run in enumerate(bench.runs, 1):
        figures, predicted = bench.results_of(run)
        rows += figures
        predictions += predicted
        is_last = finished == len(bench.runs)
        if is_last or not keeps_earlier:
            summaries = summarise(rows)
            markdown, records = as_markdown(bench, summaries, finished), list(map(vars, summaries))
            # An earlier plan's plots get no draft, and so are removed.
            plots = filter(outputs.is_own, (folder / f"{topic}.png" for topic in TOPICS))
            with writing(replace(outputs, files=list({*outputs.files, *plots}))) as drafts:
                write_rows(drafts, folder / "results.csv", rows)
                write_rows(drafts, folder / "summary.csv", records)
                if is_last and predictions:
                    write_rows(drafts, folder / "predictions.csv", predictions)
                drafts.write_text(folder / "tables.md", markdown)
                for topic in bench.plan.report if is_last else ():
                    draw(topic, summaries, drafts[folder / f"{topic}.png"])
    return markdown
