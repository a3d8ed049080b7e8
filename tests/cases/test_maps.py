import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1" / "models" / "softmax"


def test_maps_name_the_part_that_decided(run, visit_model_folder, write_visits, tmp_path):
    write_visits(tmp_path, 2, seed=3)
    (tmp_path / "0-1.png").write_bytes(b"damaged")
    arguments = [visit_model_folder, tmp_path, "--metadata", tmp_path / "labels.csv"]
    assert run("predict", *arguments, "--maps", tmp_path).code == 1
    with (tmp_path / "v1.parts.csv").open() as file:
        parts = list(csv.DictReader(file))
    assert [row["path"][-7:] for row in parts if row["decided"]] == ["1-0.png"]
    assert sum(float(row["weight"]) for row in parts) == pytest.approx(1)
    assert [path.name for path in tmp_path.glob("*.maps.png")] == ["v1.maps.png"]


def test_a_single_image_gets_a_heat_map_that_is_not_read_as_an_input(run, draw, tmp_path):
    Image.fromarray(draw(np.random.default_rng(0))).save(tmp_path / "a.png")
    for _ in range(2):
        done = run("predict", RELEASED, tmp_path, "--maps", tmp_path)
        assert done.code == 0 and len(done.out.splitlines()) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.maps.png", "a.png"]
