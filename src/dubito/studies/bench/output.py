"""Running a plan into a folder of tables and plots."""

import io
from collections.abc import Sequence
from pathlib import Path

from dubito.studies.bench.measures import TOPICS
from dubito.studies.bench.plots import draw
from dubito.studies.bench.running import Bench, Row
from dubito.studies.bench.summary import summarise
from dubito.studies.bench.tables import as_markdown
from dubito.support.files import write_text
from dubito.support.text import CsvWriter

_COLUMNS = ("data", "variant", "condition", "measure", "part", "seed", "n", "value", "low", "high")


def run_into(bench: Bench, folder: Path) -> str:
    """Give the tables as Markdown. They are saved after each model, and the plots at the end."""
    for topic in TOPICS:
        (folder / f"{topic}.png").unlink(missing_ok=True)  # an earlier plan's
    rows: list[Row] = []
    for finished, run in enumerate(bench.runs, 1):
        rows += bench.rows_of(run)
        summaries = summarise(rows)
        markdown, records = as_markdown(bench, summaries, finished), list(map(vars, summaries))
        _write_csv(folder / "results.csv", _COLUMNS, rows)
        _write_csv(folder / "summary.csv", list(records[0]), records)
        write_text(folder / "tables.md", markdown)
    for topic in bench.plan.report:
        draw(topic, summaries, folder / f"{topic}.png")
    return markdown


def _write_csv(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
    text = io.StringIO()
    CsvWriter(text, columns).write(rows)
    write_text(path, text.getvalue())
