import itertools
from dataclasses import replace

import numpy as np
import pytest

from dubito.data import splits
from dubito.data.dataset import open_dataset
from dubito.readers.files import find_inputs
from dubito.support.errors import DubitoError


def places(dataset):
    return {case.path: (case.split, case.label) for case in dataset.cases}


@pytest.mark.parametrize(
    "names",
    [("train", "val", "test"), ("Training", "VALID", "Testing"), ("TRAIN", "Validation", "Test")],
)
@pytest.mark.parametrize(
    "layout", ["{}/a/1.png", "archive/{}/a/1.png", "archive/data/{}/a/1.png", "a/{}/1.png"]
)
def test_split_folders_go_by_any_usual_name(make_folder, names, layout):
    paths = [layout.format(name) for name in names]
    expected = [("train", "a"), ("val", "a"), ("test", "a")]
    assert places(open_dataset(make_folder(paths))) == dict(zip(paths, expected, strict=True))


@pytest.mark.parametrize(
    ("layout", "stray"),
    [
        ("{label}/{split}/1.png", "a/stray.png"),
        ("archive/{split}/{label}/1.png", "figures/stray.png"),
        ("archive/{label}/{split}/1.png", "archive/stray.png"),
    ],
)
def test_a_stray_image_does_not_hide_the_splits(make_folder, layout, stray):
    expected = {
        layout.format(split=split, label=label): (split, label)
        for split in ("train", "test")
        for label in "ab"
    }
    dataset = open_dataset(make_folder([*expected, stray]))
    assert places(dataset) == expected
    assert [problem.path for problem in dataset.problems] == [stray]


def test_one_folder_called_test_within_a_class_is_no_split(make_folder):
    dataset = open_dataset(make_folder(["a/p1/1.png", "a/test/2.png", "b/p2/3.png"]))
    assert list(places(dataset).values()) == [(None, "a"), (None, "a"), (None, "b")]


def test_junk_is_skipped_counted_and_never_a_class(make_folder):
    junk = ["__MACOSX/a/1.png", ".ipynb_checkpoints/1.png", "a/._1.png", "a/Thumbs.db", ".DS_Store"]
    root = make_folder(["a/1.png", "b/patient/2.png", *junk])
    (root / "notes").mkdir()
    (root / "notes" / "readme.txt").write_text("BMI was not recorded")
    dataset = open_dataset(root)
    assert places(dataset) == {"a/1.png": (None, "a"), "b/patient/2.png": (None, "b")}
    assert (len(dataset.skipped), dataset.problems) == (6, ())


def test_classes_stay_text_in_natural_order(make_folder):
    classes = ("0", "1+", "2+", "10", "bénin", "NA", "None", "рак", "良性")
    assert open_dataset(make_folder(f"{name}/1.png" for name in classes)).classes == classes


def test_classes_are_matched_across_splits_by_name(make_folder):
    paths = ["train/a/1.png", "train/b\u00e9/1.png", "test/be\u0301/1.png"]
    dataset = open_dataset(make_folder(paths))
    assert dataset.classes == ("a", "bé")
    assert [case.label for case in dataset.cases if case.split == "test"] == ["bé"]


def test_stray_images_and_lookalike_classes_are_reported(make_folder):
    root = make_folder(["train/a/1.png", "test/A/1.png", "test/2.png", "extra/3.png"])
    assert {(problem.kind, problem.path) for problem in open_dataset(root).problems} == {
        ("no-label", "test/2.png"),
        ("no-split", "extra/3.png"),
        ("similar-classes", ""),
    }


def test_a_flat_folder_points_to_its_table(make_folder):
    root = make_folder(["1.png", "2.png"])
    (root / "truth.csv").write_text("image,label")
    with pytest.raises(DubitoError, match=r"2 images but no class folders.*--labels .*truth\.csv"):
        open_dataset(root)


def test_inputs_keep_their_order_and_folders_open_naturally(make_folder, make_dicom):
    root = make_folder(["10.png", "2.PNG"])
    make_dicom(np.ones((2, 2), np.uint8), name="images/IM1")
    found = find_inputs([root / "missing.png", root])
    assert [path.name for path in found] == ["missing.png", "2.PNG", "10.png", "IM1"]


def tree(layout, *levels):
    return [f"{layout.format(*names)}/1.png" for names in itertools.product(*levels)]


@pytest.mark.parametrize(
    ("layout", "names"),
    [
        ("{}/{}", ["training_set", "test_set"]),
        ("{}/{}", ["Train Data", "TestData"]),
        ("{}/{}", ["a. Training Set", "b. Testing Set"]),
        ("{}/{}", ["trainset", "test1"]),
        ("{0}/{0}/{1}", ["seg_train", "seg_test"]),
        ("ISIC2018_Task3_{}_Input/{}", ["Training", "Test"]),
        ("{}/images/{}", ["train", "test"]),
        ("{}_{}", ["train", "test"]),
        ("{1}-{0}", ["train", "test"]),
    ],
)
def test_split_folders_are_never_classes(make_folder, layout, names):
    paths = tree(layout, names, ["cat", "dog"])
    expected = itertools.product(["train", "test"], ["cat", "dog"])
    dataset = open_dataset(make_folder(paths))
    assert (places(dataset), dataset.problems) == (dict(zip(paths, expected, strict=True)), ())


@pytest.mark.parametrize(
    ("layout", "tops", "inside", "classes", "kind"),
    [
        ("{}/{}", ["9000", "9001", "9002"], "01", "01", "guessed-layout"),
        ("train/{}/{}", ["patient1", "patient2"], "ab", "ab", "guessed-layout"),
        ("{}/{}", ["fold1", "fold2"], "ab", "ab", "guessed-layout"),
        ("{}/{}", ["40X", "100X"], "ab", "ab", "guessed-layout"),
        ("{}/{}", ["Bern", "Oslo"], "ab", None, "odd-classes"),
        ("{}", ["1001", "1002", "1003"], "a", None, "odd-classes"),
        ("{}/{}", ["patient1", "patient2"], ["left", "right"], None, "patients-as-classes"),
        ("{}/{}", ["a", "b"], ["40X", "100X"], None, None),
        ("{}/{}", ["a", "b"], ["p1", "p2"], None, None),
        ("{}/{}", ["a", "b"], ["images"], None, None),
        ("{}", ["test_negative", "test_positive"], "a", None, None),
        ("train/{}", ["Invalid", "Valid"], "a", None, None),
    ],
)
def test_other_folders_are_never_classes_unawares(make_folder, layout, tops, inside, classes, kind):
    dataset = open_dataset(make_folder(tree(layout, tops, inside)))
    assert dataset.classes == tuple(classes or tops)
    assert [problem.kind for problem in dataset.problems] == [kind] * bool(kind)
    are_patients = classes and tops[0] in ("9000", "patient1")
    assert {case.group for case in dataset.cases} == (set(tops) if are_patients else {None})


def test_patients_cannot_be_trained_on_as_classes(make_folder, monkeypatch):
    dataset = open_dataset(make_folder(tree("patient{}", range(4))))
    with pytest.raises(DubitoError, match=r"4 classes.*seem to be patients"):
        splits.assign_roles(dataset, splits.SplitOptions(), 0)
    monkeypatch.setattr(splits, "MAX_CLASSES", 3)
    with pytest.raises(DubitoError, match="seem to be patients"):
        splits.assign_roles(replace(dataset, problems=()), splits.SplitOptions(), 0)


@pytest.mark.parametrize("above", ["", "train/"])
def test_a_set_unpacked_inside_itself_is_no_class(make_folder, above):
    paths = tree(above + "{}", ["no", "yes"])
    dataset = open_dataset(make_folder([*paths, *tree(above + "brain/{}", ["no", "yes"])]))
    assert list(places(dataset)) == paths
    assert [(p.kind, p.path) for p in dataset.problems] == [("nested-copy", "brain")]


def test_a_second_copy_of_the_splits_is_left_out(make_folder):
    paths = tree("xray/{}/{}", ["test", "train"], "ab")
    dataset = open_dataset(make_folder([*paths, *(f"xray/{path}" for path in paths)]))
    assert list(places(dataset)) == paths
    assert [problem.path for problem in dataset.problems] == [f"xray/{path}" for path in paths]
