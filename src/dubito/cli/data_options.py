"""The options that say how to read a data set, shared by the commands that take one."""

from pathlib import Path
from typing import Annotated

from dubito.cli.options import in_panel

Labels = Annotated[
    Path | None,
    in_panel("Data", "TABLE", "A CSV, TSV or xlsx table with a row for each image."),
]
ImageColumn = Annotated[str | None, in_panel("Data", "NAME", "The table's column of file names.")]
LabelColumn = Annotated[str | None, in_panel("Data", "NAME", "The table's column of labels.")]
GroupColumn = Annotated[
    str | None,
    in_panel("Data", "NAME", "The patient, lesion or slide, which no split may part."),
]
SplitColumn = Annotated[
    str | None, in_panel("Data", "NAME", "The table's column of train, val or test.")
]
Holdout = Annotated[
    str | None,
    in_panel("Data", "COLUMN=VALUE", "Make these cases the test split, such as site=B."),
]


def table_columns(
    image: str | None, label: str | None, group: str | None, split: str | None
) -> dict[str, str | None]:
    return {
        "image_column": image,
        "label_column": label,
        "group_column": group,
        "split_column": split,
    }
