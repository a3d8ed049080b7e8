import numpy as np
import pytest

import dubito
from dubito.data.inspection import inspect_data
from dubito.data.tables.options import TableOptions
from dubito.readers.several import PartsReader

BY_SERIES = TableOptions(case_column="SeriesInstanceUID")


@pytest.fixture(scope="module")
def volume_model(tiny_vit, tmp_path_factory):
    """Trained on an archive in MedMNIST's form, whose class 1 has two bright slices."""
    random, labels = np.random.default_rng(0), np.arange(36) % 2
    volumes = random.integers(0, 120, (36, 6, 16, 16), np.uint8)
    volumes[labels == 1, 2:4] += 120
    path = tmp_path_factory.mktemp("archive") / "nodulemnist3d.npz"
    np.savez(path, train_images=volumes, train_labels=labels[:, None])
    return dubito.train(path, encoder=tiny_vit, method="softmax")


@pytest.fixture
def write_series(make_dicom):
    """Names run against position, and the first slice is blank, as in every other series."""

    def write(number, folder, patient=None):
        random = np.random.default_rng(number)
        return [
            make_dicom(
                random.integers(0, 50 * depth + 1, (16, 16), np.uint8),
                name=f"{folder}/{number}/{9 - depth}.dcm",
                SeriesInstanceUID=f"1.2.{number}",
                PatientID=patient if patient and depth else f"p{number}",
                ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
                ImagePositionPatient=[0, 0, depth],
            )
            for depth in range(4)
        ]

    return write


def test_volumes_of_any_depth_are_cases_without_being_told(volume_model, make_dicom):
    random = np.random.default_rng(1)
    dim, deep = (random.integers(0, 120, (depth, 16, 16), np.uint8) for depth in (6, 90))
    deep[30:60] += 120
    rows = volume_model.predict([dim, deep, make_dicom(deep)]).rows()
    assert [(row["parts"], row["parts_total"]) for row in rows] == [(6, 6), (32, 90), (32, 90)]
    assert [row["prediction"] for row in rows[:2]] == ["benign", "malignant"]


def test_a_series_is_one_case_in_order_of_position(write_series, tmp_path):
    for number in range(1, 5):
        write_series(number, "ab"[number % 2])
    dataset = inspect_data(tmp_path, table=BY_SERIES).dataset
    assert sorted(case.path for case in dataset.cases) == [f"1.2.{n}" for n in range(1, 5)]
    assert len({case.unit for case in dataset.cases}) == 4
    assert {case.group for case in dataset.cases} == {"p1", "p2", "p3", "p4"}
    brightness = PartsReader().load(dataset.cases[0].source, 16).mean((1, 2, 3))
    assert len(brightness) == 4 and (np.diff(brightness) > 0).all()


def test_a_series_with_a_damaged_slice_or_two_patients_is_not_scored(write_series, tmp_path):
    write_series(1, "a")
    write_series(2, "b")[1].write_bytes(b"not an image any more")
    dataset = inspect_data(tmp_path, table=BY_SERIES).dataset
    assert [[case.path for case in x] for x in (dataset.cases, dataset.unreadable)] == [
        ["1.2.1"],
        ["1.2.2"],
    ]
    write_series(3, "b", patient="someone else")
    with pytest.raises(dubito.DubitoError, match="spans the patients"):
        inspect_data(tmp_path, table=BY_SERIES)
