import numpy as np
import pytest
from PIL import Image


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
