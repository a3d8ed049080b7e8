"""Synthetic visits of two to four images, in which one tinted image makes the visit `ill`."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubito


@pytest.fixture(scope="session")
def draw():
    def draw(random, ill=False, side=32):
        texture = np.kron(random.normal(0, 0.08, (8, 8, 1)), np.ones((side // 8, side // 8, 1)))
        colour = random.normal((0.38, 0.45, 0.62) if ill else (0.55, 0.45, 0.45), 0.03)
        return ((texture + colour).clip(0, 1) * 255).astype(np.uint8)

    return draw


@pytest.fixture(scope="session")
def write_visits(draw):
    """Writes the images and `labels.csv`. An ill visit's first image is the one that shows it."""

    def write(folder, count, seed=0):
        random, rows = np.random.default_rng(seed), []
        folder.mkdir(parents=True, exist_ok=True)
        for visit in range(count):
            for part in range(2 + visit % 3):
                name = f"{visit}-{part}.png"
                Image.fromarray(draw(random, visit % 2 and not part)).save(folder / name)
                label = "ill" if visit % 2 else "normal"
                rows.append((name, f"v{visit}", f"p{visit // 2}", label))
        table = pd.DataFrame(rows, columns=["image", "visit", "patient", "label"])
        table.to_csv(folder / "labels.csv", index=False)
        return table

    return write


@pytest.fixture(scope="session")
def visits(write_visits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("visits")
    write_visits(folder, 96)
    return folder


@pytest.fixture(scope="session")
def visit_model(visits, tiny_vit):
    config = {
        "table": {"case_column": "visit"},
        "options": {"full_size": False, "components": 16, "hidden": 8},
        "parts": {"pooling": {"components": 12}},
        "backbone_images": 16,
    }
    labels = visits / "labels.csv"
    return dubito.train(visits, labels=labels, encoder=tiny_vit, max_error=0.2, config=config)


@pytest.fixture(scope="session")
def visit_model_folder(visit_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "visits"
    visit_model.save(folder)
    return folder
