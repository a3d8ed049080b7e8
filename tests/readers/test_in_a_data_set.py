"""What the readers find, as `inspect` reports it and as a model keeps it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from pydicom import uid

import dubito
from dubito.data.dataset import open_dataset
from dubito.data.survey import survey
from dubito.readers.intensity import Scale
from dubito.storage.settings import resolve_settings

NOISE = np.random.default_rng(0).integers(0, 1000, (12, 16, 16), np.uint16)


def test_dose_pages_and_a_slides_other_files_are_reported_and_left_out(tmp_path, make_dicom):
    for index, name in enumerate(["a/scan", "b/scan"]):
        make_dicom(NOISE[index], name=name)
    make_dicom(NOISE[2], name="a/dose", SeriesDescription="Dose Report")
    slide = {"SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage, "SeriesInstanceUID": "1.2"}
    for role in ("LABEL", "VOLUME"):
        make_dicom(NOISE[3], name=f"b/{role[:3]}", ImageType=["ORIGINAL", "PRIMARY", role], **slide)
    dataset = survey(open_dataset(tmp_path))
    assert [case.path for case in dataset.cases] == ["a/scan", "b/scan", "b/VOL"]
    problems = {problem.path: problem.kind for problem in dataset.problems if problem.path}
    assert problems == {"a/dose": "not-a-case", "b/LAB": "slide-part"}
    assert not dataset.unreadable


@pytest.fixture
def deep_and_fractions(tmp_path):
    """The same images as 16-bit counts, one with a spot of metal, and as fractions of 4,095."""
    counts = NOISE + np.uint16([1100, 3000] * 6)[:, None, None]
    counts[0, 0, 0] = 4200
    for index, image in enumerate(counts):
        fractions = np.divide(image, 4095, dtype=np.float32).clip(0, 1)
        for folder, pixels in {"deep": image, "fractions": fractions}.items():
            path = tmp_path / folder / "ab"[index % 2] / f"{index}.tif"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    return tmp_path / "deep", tmp_path / "fractions"


def test_differing_depths_are_reported_until_a_scale_is_set(deep_and_fractions):
    def messages(**options):
        problems = survey(open_dataset(deep_and_fractions[0]), **options).problems
        return [problem.message for problem in problems if problem.kind == "mixed-depths"]

    (message,) = messages()
    assert all(part in message for part in ("11 as 12-bit, 1 as 14-bit", "a/0.tif", "white=4095"))
    assert not messages(scale=Scale(white=4095))


@pytest.mark.parametrize("options", [{}, {"method": "softmax", "finetune": 1}])
def test_a_model_learns_and_predicts_on_its_own_scale(
    tmp_path, deep_and_fractions, tiny_vit, options
):
    deep, fractions = deep_and_fractions
    config = {"intensity": {"white": 4095}}
    dubito.train(deep, encoder=tiny_vit, config=config, **options).save(tmp_path / "model")
    expected = dubito.train(fractions, encoder=tiny_vit, **options).predict(fractions)
    found = dubito.load(tmp_path / "model").predict(deep)
    assert_allclose(found.probabilities, expected.probabilities, atol=1e-6)


@pytest.mark.parametrize(
    "config",
    [
        {"intensity": {"white": 0}},
        {"intensity": {"window": [40, -400]}},
        {"intensity": {"window": [40]}},
        {"intensity": {"white": 4095}, "tiling": {"tile": 32}},
    ],
)
def test_a_scale_that_cannot_apply_is_refused(config):
    with pytest.raises(dubito.DubitoError, match="intensity"):
        resolve_settings(config=config)
