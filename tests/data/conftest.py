import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid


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
def make_dicom(tmp_path):
    """Writes stored values and attributes as a DICOM file, and returns its path."""

    def make(stored, photometric="MONOCHROME2", bits=None, name="image.dcm", **attributes):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
        dataset.set_pixel_data(stored, photometric, bits or 8 * stored.itemsize)
        dataset.update(attributes)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return make
