"""The options that say how to read a data set, shared by the commands that take one."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from dubito.cli.options import in_panel

Labels: Any = Annotated[
    list[Path] | None,
    in_panel("Data", "TABLE", "A CSV, TSV or xlsx table of the images. Repeat it to join several."),
]
Metadata = Annotated[
    Path | None,
    in_panel("Data", "TABLE", "A row for each image, with the columns that the model needs."),
]
Holdout = Annotated[
    str | None,
    in_panel("Data", "COLUMN=VALUE", "Make these cases the test split, such as site=B."),
]
Table = dict[str, Any]  # the table options that were given, as `table=` takes them in Python


def _text(help: str, metavar: str = "NAME") -> Any:
    return Annotated[str | None, in_panel("Data", metavar, help)]


# One for each field of TableOptions.
_TABLE_OPTIONS = {
    "image_column": _text("The table's column of files, folders or DICOM UIDs."),
    "label_column": _text("The table's column of labels."),
    "group_column": _text("The patient, lesion or slide, which no split may part."),
    "split_column": _text("The table's column of train, val or test."),
    "case_column": _text("Make one case of the images that share this column or DICOM tag."),
    "case_label": _text(
        "With --case-column: each image keeps its own label, and the case has the worst.", "worst"
    ),
    "quality_column": _text("People's ratings of image quality, to learn. Blank is not rated."),
    "region_column": _text(
        "Crop each image to a column of masks or boxes, or to four such as x,y,width,height. "
        "Add :xyxy for corners, :cxcywh for centres or :xywh for sizes."
    ),
    "findings": _text(
        "Learn several findings: one column of lists, or yes/no columns.", "COLUMN[,COLUMN...]"
    ),
    "covariates": _text(
        "Columns or DICOM tags to use beside the image, such as age,sex.", "COLUMN[,COLUMN...]"
    ),
    "where": Annotated[
        list[str] | None,
        in_panel("Data", "COLUMN=VALUE", "Use only these rows, such as site=B. May be repeated."),
    ],
    "encoding": _text("The table's text encoding, such as cp1250, if its names are misread."),
}


def _one_or_several(tables: list[Path] | None) -> Path | list[Path] | None:
    return tables[0] if tables and len(tables) == 1 else tables or None


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put every table option in the place of the command's `table` parameter, which gets them."""

    @functools.wraps(command)
    def gathering(*arguments: Any, **named: Any) -> None:
        table = {name: named.pop(name, None) for name in _TABLE_OPTIONS}
        given = {name: value for name, value in table.items() if value is not None}
        if Labels in command.__annotations__.values():
            named["labels"] = _one_or_several(named.get("labels"))
        command(*arguments, table=given, **named)

    signature = inspect.signature(command)
    parameters = list(signature.parameters.values())
    place = list(signature.parameters).index("table")
    parameters[place : place + 1] = [
        parameters[place].replace(name=name, annotation=option, default=None)
        for name, option in _TABLE_OPTIONS.items()
    ]
    # Typer reads both.
    vars(gathering)["__signature__"] = signature.replace(parameters=parameters)
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathering
