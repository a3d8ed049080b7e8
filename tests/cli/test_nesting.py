"""Deeply nested JSON or TOML ends in a message, whether or not its parser can read it."""

import pytest

from dubito.experiments.runner import Store

pytestmark = pytest.mark.parametrize("depth", [800, 3000])


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize("name", ["model.json", "export.json"])
def test_a_manifest(run, tmp_path, name, depth):
    (tmp_path / name).write_text(f'{{"format_version": 1, "x": {nested(depth)}}}')
    done = run("predict", tmp_path, "scan.png")
    assert done.code == 2 and f"damaged: {name} is not" in done.err


def test_a_table_of_predictions(run, model_folder, tmp_path, depth):
    (tmp_path / "rows.json").write_text(f'[{{"path": {nested(depth)}}}]')
    done = run("serve", model_folder, "--cases", tmp_path / "rows.json")
    assert done.code == 2 and "rows.json" in done.err and "nested" in done.err


@pytest.mark.parametrize("dotted", [False, True])
def test_a_plan(run, tmp_path, dotted, depth):
    line = f"{'a.' * depth}a = 1" if dotted else f"a = {nested(depth)}"
    (tmp_path / "plan.toml").write_text(f"[settings]\n{line}\n")
    done = run("bench", tmp_path / "plan.toml", "--data", tmp_path, "--out", tmp_path / "out")
    assert done.code == 2 and "plan.toml" in done.err and "nested" in done.err


def test_a_stored_result_is_computed_again(tmp_path, depth):
    store = Store(tmp_path)
    store.write("cells", "key", [[1]])
    assert store.read("cells", "key") == [[1]]
    (tmp_path / "cells" / "key.json").write_text(nested(depth))
    assert store.read("cells", "key") is None
