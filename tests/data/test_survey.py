import shutil

import numpy as np
import pytest
from PIL import Image

from dubito.data.dataset import open_dataset
from dubito.data.splits import SplitOptions, assign_roles
from dubito.data.survey import survey
from dubito.readers.images import pixel_digest, read_image


def picture(seed):
    """Synthetic, with one layout for every seed, as radiographs have."""
    layout = np.linspace(40, 200, 128)[:, None, None]
    texture = np.random.default_rng(seed).integers(0, 40, (32, 32, 3), np.uint8)
    return Image.fromarray((layout + Image.fromarray(texture).resize((128, 128))).astype(np.uint8))


def problems(dataset):
    return sorted((problem.kind, problem.path) for problem in dataset.problems)


def test_copies_share_a_role_and_lookalikes_are_left_alone(tmp_path):
    for label in "ab":
        (tmp_path / label).mkdir()
    for i in range(40):
        picture(i).save(tmp_path / "ab"[i % 2] / f"{i}.png")
    picture(0).save(tmp_path / "a/same.bmp")
    picture(0).save(tmp_path / "a/lossy.jpg", quality=70)
    picture(0).resize((96, 96)).save(tmp_path / "b/small.png")
    dataset = survey(open_dataset(tmp_path))
    assert problems(dataset) == [
        ("conflicting-labels", "b/small.png"),
        ("duplicate", "a/lossy.jpg"),
        ("duplicate", "a/same.bmp"),
        ("duplicate", "b/small.png"),
    ]
    assert dataset.cases[0].digest == pixel_digest(read_image(tmp_path / "a/0.png"))
    copies = {"a/0.png", "a/same.bmp", "a/lossy.jpg", "b/small.png"}
    for seed in range(10):
        cases = assign_roles(dataset, SplitOptions(), seed).cases
        assert len({case.role for case in cases if case.path in copies}) == 1


def test_groups_and_pictures_that_cross_supplied_splits_are_reported(make_folder, tmp_path):
    root = make_folder(["1.png", "2.png", "3.png"])
    shutil.copy(root / "3.png", root / "4.png")
    table = tmp_path / "labels.csv"
    table.write_text("image,label,patient,split\n1,a,p,train\n2,a,p,test\n3,b,q,train\n4,b,r,val\n")
    dataset = survey(open_dataset(root, table))
    assert [problem.message for problem in dataset.problems if problem.kind == "leak"] == [
        "this picture crosses the splits train and val: '3.png', '4.png'",
        "group 'p' crosses the splits train and test: '1.png', '2.png'",
    ]
    assert [case.unit for case in dataset.cases] == ["1.png", "1.png", "3.png", "3.png"]


@pytest.mark.parametrize(("ids", "groups"), [("ppq", list("ppq")), ("ppp", [None] * 3)])
def test_dicom_patient_ids_are_groups_unless_all_are_equal(make_dicom, tmp_path, ids, groups):
    for i, patient in enumerate(ids):
        make_dicom(np.full((4, 4), i, np.uint8), name=f"a/IM{i}", PatientID=patient)
    assert [case.group for case in survey(open_dataset(tmp_path)).cases] == groups


def test_unreadable_files_are_set_aside_and_the_rest_go_on(make_folder):
    root = make_folder(["a/1.png", "a/2.png", "b/3.png"])
    (root / "a/1.png").write_bytes(b"")
    (root / "b/3.png").write_bytes((root / "b/3.png").read_bytes()[:80])
    dataset = survey(open_dataset(root))
    assert ([case.path for case in dataset.cases], dataset.classes) == (["a/2.png"], ("a",))
    assert problems(dataset) == [
        ("empty-class", ""),
        ("unreadable", "a/1.png"),
        ("unreadable", "b/3.png"),
    ]


def test_the_pneumonia_test_folder_has_six_duplicates(shared_data):
    dataset = open_dataset(shared_data / "pneumonia" / "test")
    contents = {case.source.read_bytes() for case in dataset.cases}
    found = survey(dataset).problems
    assert [problem.kind for problem in found] == ["duplicate"] * 6
    assert len(dataset.cases) - len(contents) == 6
