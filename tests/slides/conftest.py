"""Synthetic slides: textured tissue on glass, whose tint gives its score."""

import numpy as np
import pytest
import tifffile
from PIL import Image

TILE = 32
TINTS = {
    "0": (205, 205, 230),
    "1+": (210, 170, 120),
    "2+": (120, 60, 30),
    "pale": (233, 231, 238),
    "green": (10, 220, 30),
}


@pytest.fixture(scope="session")
def draw_slide():
    """Pixels from rows of tints, one a tile. None is glass."""

    def draw(rows, seed=0, tile=TILE):
        random = np.random.default_rng(seed)
        pixels = random.normal(240, 0.7, (len(rows) * tile, len(rows[0]) * tile, 3))
        for (row, column), tint in np.ndenumerate(np.array(rows, object)):
            if tint is not None:
                texture = np.kron(random.normal(0, 6, (8, 8, 1)), np.ones((tile // 8,) * 2 + (1,)))
                area = np.s_[row * tile : (row + 1) * tile, column * tile : (column + 1) * tile]
                pixels[area] = texture + TINTS[tint]
        return pixels.clip(0, 255).round().astype(np.uint8)

    return draw


@pytest.fixture(scope="session")
def draw_scored(draw_slide):
    """Twelve tiles of tissue above a row of glass. Only the first four show the score."""
    return lambda score, seed: draw_slide([[score] * 4, ["0"] * 4, ["0"] * 4, [None] * 4], seed)


@pytest.fixture(scope="session")
def write_site(draw_scored):
    """Class folders of slides that `slide_model` has not seen."""

    def write(folder, count, dpi):
        for number in range(count):
            score = ("0", "1+", "2+")[number % 3]
            (folder / score).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(draw_scored(score, 500 + number))
            image.save(folder / score / f"{number}.png", dpi=dpi)
        return folder

    return write


@pytest.fixture(scope="session")
def write_pyramid():
    def write(path, pixels, mpp=None, levels=(1, 4)):
        with tifffile.TiffWriter(path) as tiff:
            for shrink in levels:
                scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": 3} if mpp else {}
                level = np.asarray(Image.fromarray(pixels).reduce(shrink))
                tiff.write(level, tile=(64, 64), subfiletype=int(shrink > 1), **scale)
        return path

    return write


@pytest.fixture(scope="session")
def slides(tmp_path_factory, draw_scored):
    """Sixty slides in the folders 0, 1+ and 2+, at 0.5 microns per pixel."""
    folder = tmp_path_factory.mktemp("slides")
    for index, score in enumerate(("0", "1+", "2+")):
        (folder / score).mkdir()
        for number in range(20):
            image = Image.fromarray(draw_scored(score, 100 * index + number))
            image.save(folder / score / f"{number}.png", dpi=(50_800, 50_800))
    return folder


@pytest.fixture(scope="session")
def slide_model(slides, tiny_vit):
    import dubito

    return dubito.train(
        slides, encoder=tiny_vit, method="mc-dropout", tile=TILE, mpp=0.5, max_error=0.3
    )


@pytest.fixture(scope="session")
def slide_model_folder(slide_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "slides"
    slide_model.save(folder)
    return folder
