import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubito
from dubito.data.cases import Case, Dataset
from dubito.data.contact_sheet import GAP, HEADING, SIDE, write_contact_sheet
from dubito.data.regions import with_regions
from dubito.readers.images import as_input
from dubito.readers.parts import Reader
from dubito.readers.regions import Box, Marked, NoRegionError
from dubito.readers.several import PartsReader

PIXELS = np.arange(60 * 80, dtype=np.float32).reshape(60, 80) / 4800


def crop(cell, column="box", folder=None):
    (case,) = with_regions([Case("a", PIXELS, "", attributes={column: cell})], column, folder, [])
    return Reader(margin=0.25).picture(case.source, 100)


def test_every_way_to_give_a_region_crops_the_same_square(tmp_path):
    mask = np.zeros((120, 160), np.uint8)  # of twice the size, and of 0 and 1
    mask[40:60, 60:100] = 1
    Image.fromarray(mask).save(tmp_path / "outline.png")
    for given in [
        ("30,20,20,10", "box"),
        ("[30 20 50 30]", "box_xyxy"),
        ("0.375; 0.33333; 0.25; 0.16667", "box"),
        ("outline.png", "mask"),
    ]:
        np.testing.assert_array_equal(crop(*given, tmp_path), PIXELS[10:40, 25:55])
    np.testing.assert_array_equal(crop("70,0,10,10", folder=tmp_path), PIXELS[:15, 65:])


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("90,0,5,5", "outside"),
        ("5,5,0,9", "no area"),
        ("gone.png", "neither a file"),
        ("empty.png", "is empty"),
        ("square.png", "30 x 30 pixels"),
    ],
)
def test_a_useless_region_says_why(tmp_path, cell, cause):
    Image.new("L", (80, 60)).save(tmp_path / "empty.png")
    Image.new("L", (30, 30), 255).save(tmp_path / "square.png")
    with pytest.raises(NoRegionError, match=cause):
        crop(cell, folder=tmp_path)


def test_a_mask_of_frames_picks_the_frames_too():
    volume, mask = np.zeros((2, 50, 16, 16), np.uint8)
    volume[20:23, 4:12, 4:12] = mask[20:23, 4:12, 4:12] = 255
    parts = PartsReader(margin=0).load(Marked(volume, masks=(mask,)), 8)
    assert parts.shape == (3, 8, 8, 3) and parts.min() == 1


def painted(background, *paints):
    """The first paint covers the left of the box 30,20,20,10, and the last its right."""
    mask = np.full((60, 80, *np.shape(background)), background, np.uint8)
    mask[20:30, 30:38], mask[22:28, 42:50] = paints[0], paints[-1]
    return Image.fromarray(mask)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("labels.png", painted(0, 1, 200)),
        ("trimap.png", painted(2, 1, 3)),
        ("inverted.png", painted(255, 0)),
        ("viridis.png", painted((68, 1, 84), (253, 231, 37), (33, 145, 140))),
        ("on-white.tif", painted((255, 255, 255), (255, 0, 0))),
        ("white-on-clear.png", painted((0, 0, 0, 0), (255, 255, 255, 255))),
        ("black-on-clear.png", painted((0, 0, 0, 0), (0, 0, 0, 255), (0, 0, 0, 90))),
        ("palette.gif", painted((0, 0, 0, 0), (255, 0, 0, 255))),
        ("ringing.jpg", painted(0, 255)),
        ("ringing-on-white.jpg", painted(255, 0)),
    ],
)
def test_a_mask_is_all_that_differs_from_its_background(tmp_path, name, mask):
    mask.save(tmp_path / name, quality=90) if "jpg" in name else mask.save(tmp_path / name)
    np.testing.assert_array_equal(crop(name, folder=tmp_path), PIXELS[10:40, 25:55])


def test_a_lesion_that_fills_most_of_the_edge_is_no_background():
    mask = np.full((60, 80), 255, np.uint8)
    mask[:3, :3] = 0
    assert Reader(margin=0).located(Marked(PIXELS, masks=(mask,)))[1].box(60, 80) == (0, 0, 80, 60)


def test_boxes_and_masks_on_one_image_make_one_region():
    mask = np.zeros((60, 80), np.uint8)
    mask[25:30, 45:50] = 1
    source = Marked(PIXELS, (Box(30, 22, 32, 24), Box(35, 20, 36, 21)), (mask, mask * 0))
    np.testing.assert_array_equal(Reader(margin=0.25).picture(source, 99), PIXELS[10:40, 25:55])


def test_the_contact_sheet_shows_each_region_on_its_image_above_the_crop(tmp_path):
    case = Case("a.png", Marked(PIXELS, (Box(30, 20, 50, 30),)), "ill")
    sheet = tmp_path / "sheet.png"
    write_contact_sheet(Dataset(tmp_path, (case,), ("ill",)), sheet, Reader(margin=0.25))
    column = np.asarray(Image.open(sheet))[HEADING:, GAP : GAP + SIDE]
    yellow = np.argwhere((column[:SIDE] == (255, 212, 0)).all(-1)) / SIDE * (60, 80)
    np.testing.assert_allclose([yellow.min(0), yellow.max(0)], [(20, 30), (30, 50)], atol=0.5)
    seen = column[SIDE + GAP : 2 * SIDE + GAP] / 255
    np.testing.assert_allclose(seen, as_input(PIXELS[10:40, 25:55], SIDE), atol=0.003)


def test_a_model_sees_only_the_region_and_refers_a_case_without_one(tiny_vit, draw, tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(36):  # the other half of each image shows the other class
        ill, left = number % 2, 32 * (number // 2 % 2)
        halves = [draw(random, ill), draw(random, not ill)]
        Image.fromarray(np.hstack(halves[::-1] if left else halves)).save(
            tmp_path / f"{number}.png"
        )
        rows.append((f"{number}.png", "ill" if ill else "normal", f"{left + 6},6,20,20"))
    table = pd.DataFrame(rows, columns=["image", "label", "lesion"])
    config = {"table": {"region_column": "lesion"}}
    model = dubito.train(
        tmp_path, labels=table[6:], encoder=tiny_vit, method="softmax", config=config
    )
    table.loc[5, "lesion"] = ""
    files = [tmp_path / name for name in table.image[:6]]
    *marked, bare = model.predict(files, metadata=table).rows()
    assert [row["prediction"] for row in marked] == list(table.label[:5])
    for row in (bare, *model.predict(files[0]).rows()):
        assert row["decision"] == "refer" and row["reason"].startswith("no region")
        assert row["prediction"] is None


def test_a_reviewer_sees_a_whole_volume_and_then_its_region():
    volume, mask = np.zeros((2, 50, 16, 16), np.uint8)
    mask[20:23, 4:12, 4:12] = 1
    views = PartsReader(margin=0).views(Marked(volume, masks=(mask,)), 99)
    assert [np.shape(list(view.read())) for view in views] == [(50, 16, 16), (3, 8, 8)]
