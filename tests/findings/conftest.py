"""Synthetic images with three findings: two that show in the image, and one that only age gives."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dubito

FINDINGS = {"findings": "red,blue,old", "covariates": "age,ward"}


@dataclass
class Ward:
    folder: Path
    table: Path
    rows: list[dict]


@pytest.fixture(scope="session")
def make_ward(tmp_path_factory):
    """Every fifth label of `blue` is blank, and every twelfth age."""

    def make(count, seed):
        folder, random, rows = tmp_path_factory.mktemp("ward"), np.random.default_rng(seed), []
        for number in range(count):
            red, blue, age = random.random() < 0.3, random.random() < 0.4, random.uniform(20, 90)
            texture = np.kron(random.normal(0, 0.05, (8, 8, 1)), np.ones((4, 4, 1)))
            pixels = texture + random.normal((0.3 + 0.3 * red, 0.45, 0.3 + 0.3 * blue), 0.03)
            image = Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))
            image.save(folder / f"{number}.png")
            row = {"image": f"{number}.png", "red": int(red), "old": int(age > 65)}
            row |= {"blue": int(blue) if number % 5 else "", "ward": f"Ward-{number % 2}x"}
            rows.append(row | {"age": f"{age:.6f}" if number % 12 else ""})
        table = tmp_path_factory.mktemp("tables") / "labels.csv"
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return Ward(folder, table, rows)

    return make


@pytest.fixture(scope="session")
def ward(make_ward):
    return make_ward(180, 0)


@pytest.fixture(scope="session")
def other_ward(make_ward):
    return make_ward(120, 1)


@pytest.fixture(scope="session")
def findings_model(ward, tiny_vit):
    options = {"full_size": False, "components": 12, "hidden": 8, "recipe": {"epochs": 2}}
    config = {"table": FINDINGS, "options": options, "backbone_images": 16, "damaged_copies": 20}
    return dubito.train(
        ward.folder, labels=ward.table, encoder=tiny_vit, config=config, max_error=0.1
    )


@pytest.fixture(scope="session")
def findings_folder(findings_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "findings"
    findings_model.save(folder)
    return folder
