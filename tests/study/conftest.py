"""Synthetic patients at two sites, and settings that train in a moment."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def quick(tiny_vit):
    return {"method": "softmax", "encoder": tiny_vit, "precision": "float32"}


@pytest.fixture(scope="session")
def patients():
    """50 patients with two images each, whose tint gives the class. Do not change them."""
    random, patient = np.random.default_rng(0), np.arange(50).repeat(2)
    ill = patient % 2 == 1
    tints = np.where(ill[:, None], (0.4, 0.45, 0.6), (0.6, 0.45, 0.4))
    textures = np.kron(random.normal(0, 0.1, (100, 8, 8, 1)), np.ones((1, 4, 4, 1)))
    pixels = textures + random.normal(tints, 0.06)[:, None, None]
    grades = np.array(["2", "3", "4a", "4b", "5"])[2 * ill + random.integers(0, 3, 100)]
    table = {
        "patient": patient,
        "label": np.where(ill, "malignant", "benign"),
        "site": np.where(patient < 36, "A", "B"),
        "birads": np.where(patient < 36, "", grades),
        "sex": np.where(patient % 4 < 2, "$f<b>", "=m$"),
    }
    return (pixels.clip(0, 1) * 255).astype(np.uint8), pd.DataFrame(table)
