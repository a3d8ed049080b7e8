"""No option silently keeps the last of two values."""

import pytest
import typer

from dubito.cli.app import app

COMMANDS = typer.main.get_command(app).commands


def parse(name, *arguments):
    required = []
    for each in COMMANDS[name].params:
        if each.required and each.opts[0] not in arguments:
            required += [each.opts[0], "1"] if each.param_type_name == "option" else ["1"]
    return COMMANDS[name].make_context(name, [*required, *arguments]).params


@pytest.mark.parametrize("name", COMMANDS)
def test_an_option_is_taken_twice_only_if_both_values_count(name):
    for option in (x for x in COMMANDS[name].params if x.param_type_name == "option"):
        flag = option.opts[0]
        if option.multiple:
            assert len(parse(name, flag, "a=1", flag, "b=1")[option.name]) == 2
            continue
        twice = [flag, flag] if option.is_flag else [flag, "1", f"{flag}=2"]
        with pytest.raises(ValueError, match=f"^{flag} .*more than once"):
            parse(name, *twice)


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "--set", "seed=1", "--set", "seed =2"],
        ["study", "--set", "options.hidden=8", "--set", "options={hidden=9}"],
        ["train", "--set", "parts=false", "--set", "parts.limit=2"],
        ["calibrate", "--sensitivity", "ill=0.9", "--sensitivity", "ill=0.8"],
        ["calibrate", "--sets-by-class", "--sets-overall"],
    ],
)
def test_a_key_or_a_flag_cannot_be_overruled(run, arguments, tmp_path):
    done = run(*arguments, tmp_path / "absent", "--out", tmp_path / "out")
    assert done.code == 2 and "Give" in done.err and "only on" in done.err
    assert arguments[1] in done.err and arguments[-1] in done.err


def test_what_only_looks_like_a_repeat_is_taken(run):
    assert parse("train", "--set", "options.a=1", "--set", "options={b=1}")
    assert parse("train", "--where", "site=A", "--where", "site=B")
    assert parse("train", "--label-column", "--label-column")["label_column"] == "--label-column"
    assert run("train", "--seed", 1, "--seed", 2, "--help").code == 0
