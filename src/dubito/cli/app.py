"""The `dubito` command: its subcommands, and how an error becomes a message and an exit status."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from dubito.cli import (
    adapt,
    audit,
    bench,
    calibrate,
    demo,
    evaluate,
    export,
    inspect,
    predict,
    serve,
    study,
    train,
)
from dubito.cli.repeats import StrictCommand
from dubito.cli.terminal import route_logging, warn
from dubito.support.errors import DubitoError
from dubito.support.files import cache_folder, is_disk_full
from dubito.support.launch import is_main_process
from dubito.support.memory import keep_freed_memory

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    demo.demo,
    inspect.inspect,
    train.train,
    predict.predict,
    evaluate.evaluate,
    calibrate.calibrate,
    adapt.adapt,
    audit.audit,
    study.study,
    bench.bench,
    export.export,
    serve.serve,
):
    app.command(cls=StrictCommand)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        import dubito

        print(f"dubito {dubito.__version__}")
        raise typer.Exit


@app.callback()
def _dubito(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Medical image classifiers that know when to ask a human.

    Research software, not a medical device.
    """


def main(arguments: list[str] | None = None) -> None:
    """Exit 0: done. 1: done, but some inputs were unreadable. 2: bad usage or input.

    3: an audit shows that the guarantee is broken.
    """
    if arguments is None:
        _tune_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would write a pipe in a legacy encoding
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with route_logging():
            app(arguments, prog_name="dubito")
    except SystemExit as stop:
        # A launcher kills every process when one fails, and the main one may still be writing.
        if stop.code != 1 or is_main_process():
            raise
    except DubitoError as error:
        warn(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        warn(f"Error: {_explained(error)}")
        sys.exit(2)


def _explained(error: OSError) -> str:
    cause = error.strerror or error
    if isinstance(error.filename, str | bytes):
        cause = f"{os.fsdecode(error.filename)}: {cause}"
    elif is_disk_full(error):  # a failed write names no file
        return (
            f"{cause}. Free some space in the cache {cache_folder()}, "
            "in the system's temporary folder, or where the results go."
        )
    return f"{cause}. Check the path, its rights and free space."


def _tune_memory() -> None:
    # Importing torch makes a million objects that never die, and each collection visits them all.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
