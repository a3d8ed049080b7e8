"""Boxes as tables write them."""

import pandas as pd
import pytest
from PIL import Image

from dubito import DubitoError
from dubito.data.dataset import open_dataset
from dubito.data.regions import is_box, with_regions
from dubito.data.splits import write_splits
from dubito.data.tables.options import TableOptions
from dubito.model.listing import describe_inputs

BOXES = [(36, 8, 48, 20), (10, 30, 26, 46), (40, 36, 52, 48), (2, 4, 12, 10)]  # on 64 x 50 pixels
FORMS = {
    "xyxy": BOXES,
    "yxyx": [(b, a, d, c) for a, b, c, d in BOXES],
    "xxyy": [(a, c, b, d) for a, b, c, d in BOXES],
    "xywh": [(a, b, c - a, d - b) for a, b, c, d in BOXES],
    "cxcywh": [((a + c) / 2, (b + d) / 2, c - a, d - b) for a, b, c, d in BOXES],
}
SHARES = [(a / 64, b / 50, c / 64, d / 50) for a, b, c, d in FORMS["cxcywh"]]


@pytest.fixture
def read(tmp_path):
    for number in range(4):
        Image.new("L", (64, 50), number).save(tmp_path / f"{number}.png")

    def read(option, rows, images=range(4), predicting=False):
        table = pd.DataFrame({"image": [f"{n}.png" for n in images], "label": "a"})
        if len(names := option.partition(":")[0].split(",")) == 4:
            table[names] = rows
        else:
            table[names[0]] = [x if isinstance(x, str) else " ".join(map(str, x)) for x in rows]
        options = TableOptions(region_column=option)
        if predicting:
            files = [str(tmp_path / name) for name in table.image.unique()]
            return [x.source.boxes for x in describe_inputs(files, files, table, options)]
        dataset = open_dataset(tmp_path, table, options)
        assert {problem.kind for problem in dataset.problems} <= {"no-row"}
        write_splits(dataset, tmp_path / "s.csv")
        (tmp_path / "s.csv").write_text((tmp_path / "s.csv").read_text().replace("excluded", "fit"))
        first, again = (
            [case.source.boxes for case in with_regions(x.cases, option, tmp_path, [])]
            for x in (dataset, open_dataset(tmp_path, tmp_path / "s.csv", options))
        )
        assert first == again
        return first

    return read


@pytest.mark.parametrize(
    ("option", "form"),
    [
        *((name, "xywh") for name in ("box", "right_breast_box", "x,y,width,height", "box2")),
        *((name, "xyxy") for name in ("box:xyxy", "x0,y0,x1,y1", "left,top,right,bottom")),
        *((name, "xyxy") for name in ("x_min,y_min,x_max,y_max", "x1_y1_x2_y2", "voc_box")),
        *((name, "yxyx") for name in ("ymin,xmin,ymax,xmax", "ymin_xmin_ymax_xmax", "box_yxyx")),
        *((name, "cxcywh") for name in ("x_center,y_center,w,h", "cx,cy,w,h", "x,y,w,h:cxcywh")),
        ("xmin,xmax,ymin,ymax", "xxyy"),
    ],
)
def test_every_form_gives_the_same_boxes(read, option, form):
    assert read(option, FORMS[form]) == [(box,) for box in BOXES]


def test_yolo_gives_centres_as_shares(read):
    (box,), (edge,) = read("yolo", [SHARES[0], (0.9, 0.5, 0.2001, 1e-1)], range(2))
    assert box == pytest.approx([36 / 64, 8 / 50, 48 / 64, 20 / 50])
    assert edge.right == 1


@pytest.mark.parametrize(
    ("rows", "rival"),
    [
        (BOXES, "xyxy"),
        ([(1, 2, 9, 9), (3, 1, 20, 8), (2, 2, 7, 7), (5, 6, 11, 12)], "xyxy"),
        (SHARES, "cxcywh"),
        ([(55, 20, 16, 8), (30, 44, 8, 10), (20, 20, 4, 4), (9, 9, 4, 4)], "cxcywh"),
    ],
)
def test_a_form_that_cannot_be_told_is_asked_for(read, rows, rival):
    with pytest.raises(DubitoError, match=f"'box:{rival}' for"):
        read("box", rows)
    assert read("box:xywh", rows)[0][0][:2] == rows[0][:2]


def test_prediction_asks_only_if_boxes_run_off_their_images(read):
    assert read("box", [(n, n, 20, 20) for n in range(4)], predicting=True)[1] == ((1, 1, 21, 21),)
    with pytest.raises(DubitoError, match="'box:xyxy' for"):
        read("box", BOXES, predicting=True)


@pytest.mark.parametrize("predicting", [False, True])
@pytest.mark.parametrize("option", ["box", "x,y,w,h"])
def test_an_image_may_have_a_row_for_each_lesion(read, option, predicting):
    found = read(option, FORMS["xywh"], [0, 0, 1, 0], predicting)
    assert found == [(BOXES[0], BOXES[1], BOXES[3]), (BOXES[2],)]


@pytest.mark.parametrize(
    "cell", ["[[9, 2, 3, 4], [5, 6, 7, 1]]", "9,2,3,4; 5,6,7,1", "9 2 3 4|5 6 7 1"]
)
def test_a_cell_may_hold_several_boxes(read, cell):
    assert read("box", [cell], [0]) == [((9, 2, 12, 6), (5, 6, 12, 7))]
    assert is_box(cell) and not is_box(f"{cell}|mask.png") and not is_box("1,2,3,4,5,6,7,8")
