"""`dubito demo`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from dubito.cli import options
from dubito.cli.terminal import say
from dubito.support.errors import DubitoError
from dubito.support.files import checksum_of, destination, expanded
from dubito.support.outputs import Outputs
from dubito.support.receipts import keep_receipt

logger = logging.getLogger(__name__)

PHANTOMS = {"train": 320, "test": 120}
_SHIFTS = ("noise=0.2", "lowres=4", "occlusion=0.1")
_IMAGE_SIZE = 168  # for speed; the default is the encoder's own
_MAX_ERROR = 0.1  # 5% would take more calibration cases than three minutes allow
_MOST_EVALUATED, _PREDICTED = 200, 8
_MARKER = ".dubito-demo"


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or that of an earlier demo.")
    ] = Path("dubito-demo"),
    data: Annotated[
        str | None,
        typer.Option("--data", metavar="DATA", help="Your own class folders, not the phantoms."),
    ] = None,
    force: options.Force = False,
    device: options.Device = None,
) -> None:
    """Train, predict and evaluate on synthetic chest phantoms, in a few minutes."""
    out = expanded(out)
    source = _prepare(out, data, force)
    import dubito
    from dubito.experiments.evaluate import evaluation_files
    from dubito.model.prediction_files import prediction_table, row_writer
    from dubito.model.unfinished import is_unfinished, saved_first
    from dubito.report.wording import conditions_table
    from dubito.storage.folder import MANIFEST, check_destination

    manifest = out / "model" / MANIFEST
    Outputs("demo", [manifest], force=force or is_unfinished(manifest.parent, "demo")).check()
    check_destination(manifest.parent, force=True)
    evaluation_files(out, [source], force).check()
    examples = prediction_table(out / "examples.csv", [source], force)

    say(f"1. Training, at only {_IMAGE_SIZE} pixels for speed")
    quick = {"image_size": _IMAGE_SIZE, "backbone_images": 32}
    model = dubito.train(source, config=quick, max_error=_MAX_ERROR, device=device)
    with saved_first(model, manifest.parent, "demo", force=True):
        keep_receipt(manifest, "demo", checksum_of(manifest))
    say(*model.guarantee.splitlines())

    say("", "2. Evaluating on test cases, clean and degraded")
    evaluation = dubito.evaluate(model, source, shifts=_SHIFTS, limit=_MOST_EVALUATED)
    say(*conditions_table(evaluation.metrics).splitlines())
    evaluation.save(out, force=force)

    say("", "3. Predicting a few of them")
    cases = evaluation.selection.cases
    cases = cases[:: max(len(cases) // _PREDICTED, 1)][:_PREDICTED]
    rows = model.predict([case.source for case in cases]).rows()
    with row_writer(examples) as write:
        write(rows)
    width = max(len(case.path) for case in cases)
    for case, row in zip(cases, rows, strict=True):
        answer = f"{row['prediction']} ({row['confidence']:.0%})" if row["prediction"] else "-"
        say(f"{case.path:{width}}  {answer:16}  {row['decision']}")

    say("", "4. Predicting images of another kind")
    foreign = _foreign_images()
    for name, row in zip(foreign, model.predict(foreign.values()).rows(), strict=True):
        say(f"{name:{width}}  {row['decision']}  {row['reason']}")

    say("", f"Next, open {out / 'report.html'} in a browser.")
    say(f"To try the model: dubito predict {shlex.quote(str(out / 'model'))} IMAGE")
    if data is None:
        say("The images are synthetic, so these figures say nothing about real X-rays.")
        say("To use your own: dubito demo --data FOLDER")
    if model.skipped_unreadable:
        raise typer.Exit(1)


def _foreign_images() -> dict[str, Any]:
    import numpy as np

    across = np.linspace(0, 1, _IMAGE_SIZE)
    x, y = np.meshgrid(across, across)
    return {
        "a blank": np.full_like(x, 0.5),
        "a chessboard": (np.floor(8 * x) + np.floor(8 * y)) % 2,
        "a colour gradient": np.stack([x, y, 1 - x], -1),
    }


def _prepare(out: Path, data: str | None, force: bool) -> str | Path:
    """Claim the folder, and say where the images are."""
    is_free = not destination(out).exists() or (out.is_dir() and not any(out.iterdir()))
    if not (is_free or force or (out / _MARKER).is_file()):
        raise DubitoError(
            f"{out} exists, and no demo made it. Choose a new folder with --out, or add --force."
        )
    from dubito.data.dataset import open_dataset
    from dubito.data.phantoms import write_phantoms

    if data is not None:
        open_dataset(data)  # a mistyped path leaves no folder behind
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).write_text("`dubito demo` made this folder, and replaces its own files here.\n")
    if data is not None:
        return data
    logger.info("Drawing synthetic chest phantoms in %s.", out / "data")
    write_phantoms(out / "data", PHANTOMS)
    return out / "data"
