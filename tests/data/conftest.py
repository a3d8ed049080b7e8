import csv

import numpy as np
import pytest
from PIL import Image

from dubito.data.dataset import open_dataset
from dubito.data.tables.options import TableOptions


@pytest.fixture
def make_folder(tmp_path):
    """Writes a different tiny image under each name, and returns their folder."""

    def make(names):
        root, rng = tmp_path / "images", np.random.default_rng(0)
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (12, 12), np.uint8)).save(root / name, "PNG")
        return root

    return make


@pytest.fixture
def open_table(make_folder, tmp_path):
    """Opens a table of these columns, with an image for each row."""

    def opened(options=None, **columns):
        columns = {
            "image": [f"{i}.png" for i in range(len(next(iter(columns.values()))))]
        } | columns
        with (tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        root = make_folder(columns["image"])
        return open_dataset(root, tmp_path / "table.csv", TableOptions.parse(options or {}))

    return opened
