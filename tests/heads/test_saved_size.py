"""The size that a file was saved at is no other scanner. The scans are synthetic."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import dubito
from dubito.decision.reasons import Reason

ORIGINAL, SAVED = 80, 32  # pixels a side; the second is the tiny encoder's


def scans(count, seed, speckle=0.0):
    """Smooth shapes under fine grain. Another scanner adds coarse `speckle`."""
    random = np.random.default_rng(seed)

    def texture(width):
        field = gaussian_filter(random.normal(size=(ORIGINAL, ORIGINAL)), width)
        return field / field.std()

    for number in range(count):
        grey = 0.4 + 0.2 * (number % 2) + 0.06 * texture(12) + 0.06 * texture(0.5)
        grey += speckle * texture(2)
        yield Image.fromarray((255 * grey.clip(0, 1)).astype(np.uint8))


@pytest.fixture(scope="module", params=[True, False], ids=["full size", "reduced"])
def of_small_files(request, tmp_path_factory, tiny_vit):
    folder = tmp_path_factory.mktemp("small")
    for number, scan in enumerate(scans(160, 0)):
        (folder / f"class {number % 2}").mkdir(exist_ok=True)
        small = scan.resize((SAVED, SAVED), Image.Resampling.LANCZOS)
        small.save(folder / f"class {number % 2}" / f"{number}.jpg", quality=30)
    options = {"full_size": request.param, "components": 12, "hidden": 8}
    config = {"options": options, "backbone_images": 8, "damaged_copies": 60}
    return dubito.train(folder, encoder=tiny_vit, finetune=0, max_error=0.2, config=config)


def test_the_larger_originals_are_familiar_and_no_drift(of_small_files, caplog):
    found = of_small_files.predict(list(scans(200, 1)))
    assert found.evidence.atypicality.mean() < 0.5  # more would be drift in a large batch
    assert found.referred_as(Reason.UNFAMILIAR).mean() < 0.06
    assert "drift" not in caplog.text and found.accepted.mean() > 0.7


def test_another_scanner_is_still_caught(of_small_files, caplog):
    found = of_small_files.predict(list(scans(60, 2, speckle=0.06)))
    assert "drift" in caplog.text and not found.accepted.any()
