"""The roles that `inspect` gives. The same code recorded the release's."""

import io
import json
from contextlib import redirect_stdout

from dubito.cli.app import main

from . import answers

PATIENTS = ("--labels", answers.FIXTURES / "patients.csv")
SPLITS = {
    "folders": ("--seed", 7),
    "patients": PATIENTS,
    "patients, another seed": (*PATIENTS, "--seed", 7),
    "a site held out": (*PATIENTS, "--holdout", "site=B"),
}


def command(*arguments):
    """The standard output of a command that succeeds."""
    with redirect_stdout(io.StringIO()) as output:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            assert not stop.code, arguments
    return output.getvalue()


def roles(data, *options):
    cases = json.loads(command("inspect", data, "--json", *options))["cases"]
    return {case["path"]: case["role"] for case in cases}
