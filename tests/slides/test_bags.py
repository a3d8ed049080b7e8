"""Slides as bags: attention, the measures of DAB, and blurred tiles. All slides are synthetic."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

import dubito
from dubito.encoders.stain import dab_density, describe_stain
from dubito.heads.attention import Attention

TILE = 32

HAEMATOXYLIN, DAB = np.array([0.650, 0.704, 0.286]), np.array([0.268, 0.570, 0.776])
EOSIN = np.array([0.072, 0.990, 0.105])


def stained(dab, haematoxylin=0.2):
    """Pixels (1, 3, H, W) by Beer and Lambert's law."""
    density = dab * DAB[:, None, None] + haematoxylin * HAEMATOXYLIN[:, None, None]
    return torch.tensor(10**-density).float()[None]


def test_dab_is_recovered_whatever_the_counterstain():
    dab, counterstain = np.random.default_rng(0).uniform(0, 1, (2, 8, 8))
    np.testing.assert_allclose(dab_density(stained(dab, counterstain))[0], dab, atol=1e-4)


def test_only_closed_strong_membranes_count_as_complete_and_strong():
    y, x = np.mgrid[:224, :224] % 56
    ring = abs(np.hypot(y - 28, x - 28) - 12) < 2
    shapes = {
        "closed": ring,
        "open": ring & (x < 28),
        "even": np.ones_like(ring),
        "faint": ring / 4,
    }
    measures = {name: describe_stain(stained(0.8 * dab))[0] for name, dab in shapes.items()}
    strongly_enclosed, complete = 7, 8
    assert measures["closed"][complete] > 0.4 and measures["faint"][complete] > 0.4
    assert measures["open"][complete] < measures["closed"][complete] / 3
    assert measures["even"][complete] == measures["faint"][strongly_enclosed] == 0
    assert measures["closed"][strongly_enclosed] > 0.2


def test_ordered_classes_come_in_turn_as_severity_rises():
    attention = Attention(1, 2, 4, ranks=(2, 0, 3, 1))
    torch.nn.init.ones_(attention.head.weight)
    severities = torch.linspace(-3, 3, 25)[:, None]
    called = attention.logits(severities, torch.ones(25).long()).mean(1).argmax(1)
    assert called.unique_consecutive().tolist() == [1, 3, 0, 2]


@pytest.fixture(scope="module")
def with_focus(draw_slide):
    """Twelve tiles. In a tumour slide the first two are brown."""

    def draw(tumour, seed):
        tints = [*["1+" if tumour else "0"] * 2, *["0"] * 4, *["pale"] * 6]
        return draw_slide(np.reshape(tints, (3, 4)).tolist(), seed)

    return draw


@pytest.fixture(scope="module")
def bag_model_folder(with_focus, tiny_vit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    for number in range(30):
        path = folder / "slides" / ("normal", "tumour")[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(with_focus(number % 2, number)).save(path)
    config = {"tiling": {"leave_out": 0, "correct_labels": False, "rule": "attention"}}
    model = dubito.train(
        folder / "slides", encoder=tiny_vit, method="softmax", tile=TILE, config=config
    )
    model.save(folder / "model")
    return folder / "model"


def test_attention_finds_the_deciding_tiles(run, bag_model_folder, with_focus, tmp_path):
    (tmp_path / "new").mkdir()
    for number in range(4):
        Image.fromarray(with_focus(number % 2, 100 + number)).save(tmp_path / f"new/{number}.png")
    Image.new("RGB", (128, 128), "white").save(tmp_path / "new" / "glass.png")
    rows = dubito.load(bag_model_folder).predict(tmp_path / "new").rows()
    assert [row["prediction"] for row in rows] == ["normal", "tumour"] * 2 + [None]
    assert run("predict", bag_model_folder, tmp_path / "new/1.png", "--maps", tmp_path).code == 0
    with (tmp_path / "1.tiles.csv").open() as file:
        weights = [float(row["attention"]) for row in csv.DictReader(file)]
    assert sum(weights) == pytest.approx(1) and sum(weights[:2]) > 0.5


def test_blurred_tiles_are_left_out_and_a_blurred_slide_is_referred(bag_model_folder, draw_slide):
    model, sharp = dubito.load(bag_model_folder), draw_slide([["0"] * 4] * 3, 7)
    blurred = np.asarray(Image.fromarray(sharp).filter(ImageFilter.GaussianBlur(2)))
    partly = np.vstack([sharp[: 2 * TILE], blurred[2 * TILE :]])
    found, ruined = (scored.parts[0] for scored in model.scorer.score([partly, blurred]))
    assert (found.verdicts == "blurred").tolist() == [False] * 8 + [True] * 4
    assert found.attention[8:].sum() == 0 and not found.failure
    assert "out of focus" in str(ruined.failure)


def in_eosin(pixels):
    """The same tissue, with all of its colour from equal parts of haematoxylin and eosin."""
    amount = -np.log10(pixels.clip(1) / 255).mean(2, keepdims=True)
    return (255 * 10 ** -(amount * (HAEMATOXYLIN + EOSIN))).astype(np.uint8)


@pytest.mark.parametrize("blur", [0, 2])
def test_another_stain_is_named_and_never_taken_for_blur(bag_model_folder, draw_slide, blur):
    slide = Image.fromarray(in_eosin(draw_slide([["0"] * 4] * 3, 7)))
    slide = np.asarray(slide.filter(ImageFilter.GaussianBlur(blur)))
    (scored,) = dubito.load(bag_model_folder).scorer.score([slide])
    assert set(scored.parts[0].verdicts) == {"unfamiliar"}
    assert "stain differs" in str(scored.parts[0].failure)


def test_attention_reads_dab_unless_the_stain_is_eosin(
    bag_model_folder, with_focus, tiny_vit, tmp_path
):
    for number in range(10):
        path = tmp_path / ("normal", "tumour")[number % 2] / f"{number}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(in_eosin(with_focus(number % 2, number))).save(path)
    config = {"tiling": {"correct_labels": False, "rule": "attention"}}
    pink = dubito.train(tmp_path, encoder=tiny_vit, method="softmax", tile=TILE, config=config)
    assert not pink.predictor.outputs[0].bag.options.stain
    assert dubito.load(bag_model_folder).predictor.outputs[0].bag.options.stain
