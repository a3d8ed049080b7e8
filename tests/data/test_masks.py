import numpy as np
import pytest
from PIL import Image

from dubito.data.dataset import open_dataset
from dubito.data.masks import look_of, masks_by_name
from dubito.data.survey import survey

DISC = np.hypot(*np.ogrid[-48:48, -48:48]) < 20


def reported(dataset):
    return [(problem.kind, problem.path) for problem in dataset.problems]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("benign/benign (1).png", "benign/benign (1)_mask.png"),
        ("benign/benign (1).png", "benign/benign (1)_mask_2.png"),
        ("a/ISIC_01.jpg", "a/ISIC_01_superpixels.png"),
        ("a/train_1.bmp", "a/train_1_anno.bmp"),
        ("a/img_1.png", "a/mask_1.png"),
        ("a/1.png", "a/1.mask.png"),
        ("COVID/images/1.png", "COVID/masks/1.png"),
        ("Kvasir-SEG/images/x.jpg", "Kvasir-SEG/masks/x.jpg"),
        ("Original/a/1.tif", "Ground Truth/a/1.tif"),
        ("BUSI_with_GT/img/1.png", "BUSI_with_GT/gt/1.png"),
        ("a/1.png", "masks/1.png"),
        ("a/1.nii.gz", "a/1_mask.nii.gz"),
        ("imagesTr/lung_001.nii.gz", "labelsTr/lung_001.nii.gz"),
        ("case_00007/imaging.nii.gz", "case_00007/segmentation.nii.gz"),
        ("a/volume-7.nii", "a/segmentation-7.nii"),
        ("HGG/BraTS_007/BraTS_007_t1ce.nii.gz", "HGG/BraTS_007/BraTS_007_seg.nii.gz"),
        ("a/7_flair.mha", "a/7_seg.mha"),
        ("a/p7/T2.nrrd", "a/p7/Segmentation.seg.nrrd"),
        ("a/p7/T2.nii.gz", "a/p7/mask.nii.gz"),
        ("Task1-2_Input/ISIC_01.jpg", "Task1_GroundTruth/ISIC_01_segmentation.png"),
    ],
)
def test_a_mask_is_known_by_its_name_and_paired_with_its_image(image, mask):
    assert masks_by_name([mask, image, "other/2.png"]) == {mask: image}


@pytest.mark.parametrize(
    "paths",
    [
        ["mask/1.png", "no_mask/1.png"],
        ["seg/1.png", "band/1.png"],
        ["a/1_seg.png", "a/1_band.png"],
        ["a/1_seg.nii", "a/2_t1.nii"],
        ["a/1_label_0.png", "a/2_label_1.png"],
        ["a/1_segmentation.png", "a/2.png"],
    ],
)
def test_a_word_alone_makes_no_mask(paths):
    assert masks_by_name(paths) == {}


def test_masks_are_no_class_and_do_not_hide_the_classes(make_folder):
    masks = ["masks/a/1.png", "masks/b/2.png"]
    dataset = open_dataset(make_folder(["images/a/1.png", "images/b/2.png", *masks]))
    assert dataset.classes == ("a", "b")
    assert reported(dataset) == [("mask", path) for path in masks]


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n1,a\n",
        "image,outline,label\nimages/1.png,masks/1.png,a\n",
        "image,label\nimages/1.png,a\nmasks/1.png,a\n",
    ],
)
def test_a_table_means_the_image_and_not_its_mask(make_folder, tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    dataset = open_dataset(make_folder(["images/1.png", "masks/1.png"]), tmp_path / "t.csv")
    assert [case.path for case in dataset.cases] == ["images/1.png"]
    assert reported(dataset) == [("mask", "masks/1.png")]


def test_a_table_may_choose_the_files_that_are_named_like_masks(make_folder, tmp_path):
    (tmp_path / "t.csv").write_text("image,label\n1_seg.png,a\n")
    dataset = open_dataset(make_folder(["1.png", "1_seg.png"]), tmp_path / "t.csv")
    assert [case.path for case in dataset.cases] == ["1_seg.png"]


def test_masks_with_any_name_are_known_by_their_pixels(make_folder):
    root = make_folder(["a/1.png", "b/2.png"])
    (root / "c").mkdir()
    masks = {
        "a/1-bit.png": DISC,
        "a/ones.png": DISC.astype(np.uint8),
        "b/deep.png": DISC * np.uint16(65535),
        "b/lossy.jpg": DISC * np.uint8(255),
        "c/colours.png": np.dstack([DISC, np.roll(DISC, 9), DISC * 0]).astype(np.uint8) * 128,
        "c/drawn.png": np.array([(68, 1, 84), (253, 231, 36)], np.uint8)[DISC * 1],
        "c/empty.png": DISC * np.uint8(0),
    }
    for name, pixels in masks.items():
        Image.fromarray(pixels).save(root / name)
    dataset = survey(open_dataset(root))
    assert ([case.path for case in dataset.cases], dataset.classes) == (
        ["a/1.png", "b/2.png"],
        ("a", "b"),
    )
    assert reported(dataset) == [("mask", name) for name in masks]
    (root / "splits.csv").write_text("image,label,split\na/1.png,a,fit\na/ones.png,a,test\n")
    assert len(survey(open_dataset(root, root / "splits.csv")).cases) == 2


def test_a_set_of_drawings_is_left_whole(tmp_path):
    for i in range(4):
        (tmp_path / str(i)).mkdir()
        Image.fromarray(np.roll(DISC, 9 * i)).save(tmp_path / str(i) / "spiral.png")
    assert len(survey(open_dataset(tmp_path)).cases) == 4


@pytest.mark.parametrize("levels", [(0, 3), (40, 250), (200, 256)])
def test_an_organ_on_black_is_no_mask(levels):
    tissue = np.random.default_rng(0).integers(*levels, DISC.shape, np.uint8)
    assert look_of(DISC * tissue) == "picture"


def fundus(centre, rim):
    """A round field on black, shaded from its centre to its rim."""
    radius = np.hypot(*np.ogrid[-48:48, -48:48])[..., None] / 46
    return np.rint((radius < 1) * (centre + np.subtract(rim, centre) * radius)).astype(np.uint8)


@pytest.mark.parametrize(
    ("centre", "rim"),
    [
        pytest.param((255, 200, 90), (245, 140, 55), id="red is saturated"),
        pytest.param((255, 255, 240), (250, 235, 200), id="hazy"),
        pytest.param((252, 252, 252), (240, 240, 240), id="washed out"),
        pytest.param((7, 4, 2), (2, 1, 0), id="dark"),
        pytest.param((9, 9, 9), (1, 1, 1), id="dark and grey"),
    ],
)
def test_a_badly_exposed_photograph_is_no_mask(centre, rim):
    assert look_of(fundus(centre, rim)) == "picture"


def test_a_caption_does_not_make_a_dark_photograph_a_mask():
    pixels = fundus((14, 9, 4), (5, 3, 1))
    pixels[2:6, 2:20] = 255
    assert look_of(pixels) == "picture"


def test_a_map_of_small_label_numbers_is_a_mask():
    nested = fundus((3.4,), (0.6,))
    organs = np.kron([[0, 1, 0], [4, 2, 6], [0, 5, 3]], np.ones((32, 32)))
    assert look_of(nested) == look_of(organs.astype(np.uint8)) == "mask"
