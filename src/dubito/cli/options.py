"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def in_panel(panel: str, metavar: str, help: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, **limits)


METHODS = (
    "robust (default), provable, multiscale, ladine, "
    "mc-dropout, aleatoric, softmax, deep-ensemble, sevit or card."
)

ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `train` saved.")]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="Class folders, split folders, a folder with --labels, or MedMNIST (a name or .npz).",
    ),
]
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
ModelOrExport = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A folder that `train` saved, or an export.")
]
Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="cuda, mps or cpu. By default, the first that works."),
]
Precision = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="auto (the fastest that is safe here), float32 or bfloat16. A model remembers it.",
    ),
]
Force = Annotated[
    bool,
    typer.Option(
        "--force", help="Replace a model, or files that this command did not write. Never an input."
    ),
]
Grades = Annotated[
    str | None,
    in_panel(
        "Data",
        "A,B,C",
        "The classes from the lowest grade to the highest. Numbers are ordered without it. "
        "`none` says that the classes have no order.",
    ),
]
Site = Annotated[
    str | None,
    in_panel(
        "Referral", "NAME", "The cases' site, if the model has several and no table names it."
    ),
]
NewSite = Annotated[
    str | None,
    in_panel("Referral", "NAME", "The name of DATA's site. By default, the table's `site` column."),
]
OnDrift = Annotated[
    str | None,
    in_panel(
        "Referral",
        "refer|warn",
        "When the images differ from the calibration images: refer them, or only warn. "
        "By default refer; warn for a model from the first release.",
    ),
]
TrueMpp = Annotated[
    float | None,
    in_panel(
        "Slides", "MICRONS", "The slides' true microns per pixel, whatever they state.", "--mpp"
    ),
]
