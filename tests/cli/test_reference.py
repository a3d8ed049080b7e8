"""docs/reference.md is a promise, so it must name exactly what the code offers."""

import inspect
import re
from pathlib import Path

import pytest
import typer

import dubito
from dubito.cli.app import app
from dubito.data.tables.options import TableOptions
from dubito.evaluation.shifts import SHIFT_NAMES
from dubito.heads.registry import METHODS

REFERENCE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
COMMANDS = typer.main.get_command(app).commands
TABLE_FLAGS = {"--labels", *(f"--{name.replace('_', '-')}" for name in TableOptions.model_fields)}


def table(heading):
    """The rows, as cells, of the table whose first heading this is."""
    lines = REFERENCE[REFERENCE.index(f"\n| {heading} |") :].split("\n\n")[0].strip().splitlines()
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def written(name, function):
    """A signature as the reference writes it: without the defaults of named arguments."""
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.kind == p.KEYWORD_ONLY else p.default)
        for p in signature.parameters.values()
        if p.name != "self"
    ]
    return f"{name}{inspect.Signature(bare)}"


def help_of(command, name):
    return next(p.help for p in COMMANDS[command].params if p.name == name)


def test_every_command_and_flag_is_listed():
    rows = {usage.strip("`").split()[0]: usage + flags for usage, _, flags, _ in table("Command")}
    assert list(rows) == list(COMMANDS)
    for name, text in rows.items():
        listed = set(re.findall(r"--[a-z-]+", text))
        listed |= TABLE_FLAGS if name not in ("demo", "predict", "export", "serve") else set()
        listed |= TABLE_FLAGS - {"--labels"} if name == "predict" else set()
        listed |= {"--device"} if name not in ("inspect", "audit", "export") else set()
        spellings = (flag for p in COMMANDS[name].params for flag in [*p.opts, *p.secondary_opts])
        assert listed == {flag for flag in spellings if flag.startswith("--")}, name


def test_every_shift_and_method_is_listed():
    assert {example.strip("`").split("=")[0] for example, _ in table("Example")} == {*SHIFT_NAMES}
    assert [name for name in SHIFT_NAMES if name not in help_of("evaluate", "shift")] == []
    assert [name for name in METHODS if name not in help_of("train", "method")] == []


def test_every_exported_name_is_listed():
    missing = [name for name in dubito.__all__ if not re.search(f"`{name}[`(]", REFERENCE)]
    assert missing == []


@pytest.mark.parametrize(
    "heading", ["Function", "`Model`", "`Predictions`", "`Evaluation`", "`Study`"]
)
def test_every_listed_member_exists_with_that_signature(heading):
    owner = dubito if heading == "Function" else getattr(dubito, heading.strip("`"))
    for text in re.findall("`(.+?)`", " ".join(row[0] for row in table(heading))):
        name, is_called, _ = text.partition("(")
        if is_called:
            assert text == written(name, getattr(owner, name))
        else:
            assert hasattr(owner, name) or name in owner.__dataclass_fields__
