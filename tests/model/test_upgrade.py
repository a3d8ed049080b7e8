"""Earlier formats open through upgrades, which write out what they kept in code."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import dubito
from dubito.storage import format_1, format_2, record
from dubito.storage.record import Record

RELEASED = sorted((Path(__file__).parents[1] / "fixtures").glob("format-1*/**/model.json"))


@pytest.mark.parametrize("manifest", RELEASED, ids=lambda path: path.parent.name)
def test_no_default_of_today_reaches_an_old_model(manifest):
    """For a new field, give the upgrade the value that keeps old models as they were."""
    old = json.loads(manifest.read_text(), parse_constant=str)
    upgraded = format_2.upgrade(format_1.upgrade(old), {})
    assert json.loads(Record.model_validate(upgraded).model_dump_json()) == upgraded


def test_an_unbounded_threshold_is_saved_as_strict_json(model, tmp_path):
    def refuse(constant):
        raise AssertionError(constant)

    rule = model.record.policy.rules[0].model_copy(update={"unfamiliar_above": float("inf")})
    policy = model.record.policy.model_copy(update={"rules": (rule,)})
    lenient = replace(model, record=model.record.model_copy(update={"policies": (policy,)}))
    lenient.save(tmp_path / "model")
    json.loads((tmp_path / "model" / "model.json").read_text(), parse_constant=refuse)
    assert dubito.load(tmp_path / "model").record == lenient.record


def test_a_model_that_needs_a_newer_algorithm_is_refused(model_folder, monkeypatch):
    monkeypatch.setitem(record.ALGORITHMS, "views", 0)
    with pytest.raises(dubito.ModelFileError, match="version 1 of the views algorithm"):
        dubito.load(model_folder)
