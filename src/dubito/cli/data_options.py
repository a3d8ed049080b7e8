"""The options that say how to read a data set, shared by the commands that take one."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="Data")


Labels = Annotated[
    Path | None,
    _option("--labels", "TABLE", "A CSV, TSV or xlsx table with a row for each image."),
]
ImageColumn = Annotated[
    str | None, _option("--image-column", "NAME", "The table's column of file names.")
]
LabelColumn = Annotated[
    str | None, _option("--label-column", "NAME", "The table's column of labels.")
]
GroupColumn = Annotated[
    str | None,
    _option("--group-column", "NAME", "The patient, lesion or slide, which no split may part."),
]
SplitColumn = Annotated[
    str | None, _option("--split-column", "NAME", "The table's column of train, val or test.")
]
Holdout = Annotated[
    str | None,
    _option("--holdout", "COLUMN=VALUE", "Make these cases the test split, such as site=B."),
]
