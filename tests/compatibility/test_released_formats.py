"""Models that a release saved still open, and give that release's answers.

The fixtures are tiny models of synthetic images. Never regenerate them.
"""

import json
from pathlib import Path

import pytest

import dubito

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
EXPECTED = json.loads((FORMAT_1 / "predictions.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_format_1_model_predicts_as_it_did(name, monkeypatch):
    monkeypatch.chdir(FORMAT_1 / "images")
    model = dubito.load(FORMAT_1 / "models" / name, device="cpu")
    rows = model.predict([row["path"] for row in EXPECTED[name]]).rows()
    for row, expected in zip(rows, EXPECTED[name], strict=True):
        for key, value in expected.items():
            near = pytest.approx(value, rel=1e-5, abs=2e-3) if isinstance(value, float) else value
            assert row[key] == near, key


def test_a_format_1_model_can_be_calibrated_and_saved_again(tmp_path):
    old = dubito.load(FORMAT_1 / "models" / "multiscale")
    old.calibrate(max_error=0.3).save(tmp_path / "model")
    new = dubito.load(tmp_path / "model")
    assert "at most 30%" in new.guarantee and new.record.curves == old.record.curves
