"""Arrays, Pillow images and paths as a data set."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dubito import DubitoError
from dubito.data.dataset import open_dataset
from dubito.data.in_memory import with_groups

STACK = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
LABELS = [0, 1, 0, 1]


def test_every_kind_of_image_keeps_its_label_and_patient(tmp_path):
    Image.fromarray(STACK[2]).save(path := tmp_path / "a.png")
    images = [STACK[0] / 255, Image.fromarray(STACK[1]), path, str(path)]
    labels = pd.Series([1.0, 0.0, 1.0, 2.0], index=[9, 3, 5, 1])
    dataset = open_dataset(with_groups(images, np.array([7, 7, np.nan, 8])), labels)
    assert [(case.path, case.label, case.group) for case in dataset.cases] == [
        ("image 0", "1", "7"),
        ("image 1", "0", "7"),
        (str(path), "1", None),
        (f"{path} (2)", "2", "8"),
    ]
    assert path in dataset.inputs


def test_a_frame_is_paired_with_the_images_by_place():
    columns = {"dx": ["a", None, "b", "a"], "patient": list("ppqr"), "site": list("XXYY")}
    dataset = open_dataset(STACK[..., 0], pd.DataFrame(columns, index=[3, 2, 1, 0]))
    found = [(c.path, c.label, c.group, dict(c.attributes)) for c in dataset.cases]
    assert found[:2] == [("image 0", "a", "p", {"site": "X"}), ("image 2", "b", "q", {"site": "Y"})]
    assert np.array_equal(dataset.cases[1].source, STACK[2, ..., 0])
    assert [(p.path, p.kind) for p in dataset.problems] == [("image 1", "no-label")]


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (STACK.transpose(0, 3, 1, 2), LABELS, "channels first"),
        (STACK.astype(float), LABELS, "image 0 cannot be used.*scale 0 to 1"),
        (STACK * np.nan, LABELS, "image 0 cannot be used"),
        (STACK.reshape(4, -1), LABELS, "not a stack of images"),
        (STACK[0], range(16), "not a stack of images"),
        ([], [], "no images"),
        ([1, 2, 3, 4], LABELS, "image 0 is a int"),
        (STACK, None, "a label for each image"),
        (STACK, LABELS[:3], r"4 images, but `labels` has the shape \(3,\)"),
        (STACK, np.eye(2)[LABELS], r"the shape \(4, 2\)"),
        (STACK, [0, 1, None, 1], "no label, such as image 2"),
        (STACK, [0.1, 0.7, 0.2, 0.9], "continuous"),
        (STACK, pd.DataFrame({"label": [0, 1]}), "4 images, but `labels` has 2 rows"),
    ],
)
def test_a_mistake_is_named(images, labels, cause):
    with pytest.raises(DubitoError, match=cause):
        open_dataset(images, labels)


def test_groups_must_fit_the_images():
    with pytest.raises(DubitoError, match="`groups` has the shape"):
        open_dataset(with_groups(STACK, [1, 2]), LABELS)
    with pytest.raises(DubitoError, match="For a folder"):
        with_groups("scans", [1, 2])
