"""An altered copy is no new case: not within a data set, and not to a model that has seen it."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dubito.data.cases import Case, Dataset
from dubito.data.phantoms import draw_phantom
from dubito.data.sketches import SIDE, sketch
from dubito.data.survey import survey
from dubito.storage.seen_cases import CaseIndex
from dubito.support.errors import DubitoError


def texture(seed):
    coarse = np.random.default_rng(seed).integers(40, 200, (24, 32, 3), np.uint8)
    return Image.fromarray(coarse).resize((128, 96))


def surveyed(images, role=None):
    cases = tuple(Case(str(i), image, "a", role=role) for i, image in enumerate(images))
    return survey(Dataset(None, cases, ("a",))).cases


def altered(image, tmp_path):
    """Every flip and right angle, and one of them shrunk and saved as JPEG."""
    copies = [image.transpose(method) for method in Image.Transpose]
    copies[0].resize((80, 80)).save(tmp_path / "copy.jpg", quality=80)
    return [*copies, Image.open(tmp_path / "copy.jpg").copy()]


def test_flips_and_turns_of_an_image_are_one_unit(tmp_path):
    originals = [texture(seed) for seed in range(4)]
    cases = surveyed([*originals, *(c for image in originals for c in altered(image, tmp_path))])
    assert [case.unit for case in cases] == [*"0123", *sorted("0123" * 8)]


def test_a_roster_knows_copies_of_what_the_model_used(tmp_path):
    roles = ["fit", "tune", "calibration", "test"] * 3
    cases = surveyed(map(texture, range(12)))
    index = CaseIndex.of(
        [replace(case, role=role) for case, role in zip(cases, roles, strict=True)]
    )
    for seed, role in enumerate(["fit", "tune", "calibration", None]):
        assert index.roles(surveyed(altered(texture(seed), tmp_path))) == [role] * 8
    assert index.roles(surveyed(map(texture, range(12, 40)))) == [None] * 28
    assert replace(index, sketches={}).roles(surveyed(altered(texture(0), tmp_path))) == [None] * 8


def test_images_that_are_all_alike_or_blank_are_not_taken_for_copies():
    rng = np.random.default_rng(0)
    phantoms = [draw_phantom(rng, 0) for _ in range(160)]
    index = CaseIndex.of(surveyed([*phantoms[:120], np.full((64, 64), 0.5)], "fit"))
    new = [*phantoms[120:], np.full((64, 64), 0.6), phantoms[0][::-1]]
    assert index.roles(surveyed(new)) == [None] * 41 + ["fit"]


def test_the_sketch_that_saved_models_hold_never_changes():
    detail = np.sin(np.arange(SIDE**2).reshape(SIDE, SIDE) ** 1.5)
    assert sketch(detail)[0, :2].tobytes().hex() == "886d0708e6bd2801ec0c8de6a4b26df7"


def test_a_saved_model_refuses_to_calibrate_on_its_training_images_as_jpeg(
    model, model_folder, images, tmp_path
):
    import dubito

    model.save_splits(tmp_path / "splits.csv")
    rows = [line.split(",") for line in (tmp_path / "splits.csv").read_text().splitlines()]
    for name, label, *_ in [row for row in rows if row[3] == "fit"][::8]:
        (tmp_path / label).mkdir(exist_ok=True)
        mirrored = Image.open(images / name).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        mirrored.save((tmp_path / name).with_suffix(".jpg"), quality=90)
    with pytest.raises(DubitoError, match="Calibration needs new cases"):
        dubito.load(model_folder).calibrate(tmp_path)
