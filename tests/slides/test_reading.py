import io

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from dubito.readers import formats
from dubito.readers.slides import flat, opening, pyramid
from dubito.readers.slides.opening import ResolutionError, open_slide
from dubito.readers.slides.reader import SlideReader
from dubito.support.errors import DubitoError, UnreadableImageError

LAYOUT = [["2+", None, None, "pale"], [None, "pale", None, None], [None, None, "0", None]]
CORNERS = {(0, 0), (96, 0), (32, 32), (64, 64)}


def cut(source, override=None, **settings):
    with SlideReader(32, **{"min_tissue": 0.25, **settings}, true_mpp=override).open(
        source
    ) as tiles:
        read = {tuple(xy): tiles.read(i, 32) for i, xy in enumerate(tiles.corners.tolist())}
    return {corner: tile for corner, tile in read.items() if tile is not None}


def assert_tiles_of(pixels, tiles):
    assert set(tiles) == CORNERS
    for (x, y), tile in tiles.items():
        np.testing.assert_array_equal(tile, pixels[y : y + 32, x : x + 32])


def test_every_container_gives_the_same_tiles_and_keeps_pale_tissue(
    tmp_path, draw_slide, write_pyramid
):
    pixels = draw_slide(LAYOUT)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "strips.tif", pixels)
    tifffile.imwrite(tmp_path / "deep.tif", pixels.astype(np.uint16) * 257, tile=(32, 32))
    write_pyramid(tmp_path / "no-suffix", pixels)
    for source in [pixels, *tmp_path.iterdir()]:
        assert_tiles_of(pixels, cut(source))


@pytest.mark.parametrize("name", ["clear.png", "clear.tif"])
def test_transparent_areas_are_not_tissue(tmp_path, draw_slide, name):
    pixels = draw_slide([[*row, "2+", "2+"] for row in LAYOUT])
    clear = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    clear[:, 128:, 3] = 0
    if name.endswith("png"):
        Image.fromarray(clear).save(tmp_path / name)
    else:
        tifffile.imwrite(tmp_path / name, clear, tile=(32, 32), extrasamples=["unassalpha"])
    assert_tiles_of(pixels, cut(tmp_path / name))


def test_shaded_glass_and_black_borders_are_dropped_and_a_full_slide_is_kept(draw_slide):
    glass = draw_slide([[None] * 6] * 4) - np.linspace(0, 25, 192).astype(np.uint8)[:, None]
    glass[96:] = 0
    assert not cut(glass)
    assert len(cut(draw_slide([["pale"] * 3] * 3))) == 9


def test_tiles_are_cut_at_the_wanted_resolution(tmp_path, draw_slide, write_pyramid):
    pixels = draw_slide(LAYOUT)
    fine = pixels.repeat(4, 0).repeat(4, 1)
    stated = write_pyramid(tmp_path / "stated.tif", fine, mpp=0.2495)
    wrong = write_pyramid(tmp_path / "wrong.tif", fine, mpp=2)
    for tiles in (cut(stated, mpp=1), cut(wrong, 0.25, mpp=1), cut(fine, mpp=1, assumed_mpp=0.25)):
        assert_tiles_of(pixels, {(x // 4, y // 4): tile for (x, y), tile in tiles.items()})


@pytest.mark.parametrize(
    ("dpi", "fault"),
    [(None, "does not state"), ((72, 72), "implausible"), ((50_800, 25_400), "not square")],
)
def test_a_doubtful_resolution_names_the_override(tmp_path, draw_slide, dpi, fault):
    Image.fromarray(draw_slide(LAYOUT)).save(tmp_path / "a.png", dpi=dpi)
    with pytest.raises(ResolutionError, match=f"{fault}.*predict --mpp"):
        cut(tmp_path / "a.png", mpp=0.5)


def test_a_coarse_slide_is_warned_of_and_a_far_coarser_one_refused(draw_slide, caplog):
    assert cut(draw_slide(LAYOUT), 2, mpp=0.5)
    assert "lack detail" in caplog.text
    with pytest.raises(ResolutionError, match="too coarse"):
        cut(draw_slide(LAYOUT), 250, mpp=0.5)


def test_a_slide_with_no_small_level_is_read_in_bounded_pieces(
    tmp_path, draw_slide, write_pyramid, monkeypatch
):
    pixels, extents, read = draw_slide(LAYOUT), [], openslide.OpenSlide.read_region
    monkeypatch.setattr(pyramid, "_LONGEST_READ", 40)
    monkeypatch.setattr(
        openslide.OpenSlide, "read_region", lambda *given: extents.append(given[3]) or read(*given)
    )
    with open_slide(write_pyramid(tmp_path / "a.tif", pixels, levels=[1])) as slide:
        small = np.asarray(slide.thumbnail(32))
    assert np.max(extents) <= 40
    np.testing.assert_allclose(small, pixels.reshape(24, 4, 32, 4, 3).mean((1, 3)), atol=1)


def test_coordinates_start_at_the_scanned_area(tmp_path, draw_slide, write_pyramid, monkeypatch):
    pixels = draw_slide(LAYOUT)
    path = write_pyramid(tmp_path / "a.tif", np.pad(pixels, [(20, 12), (44, 8), (0, 0)]))
    bounds = {"x": 44, "y": 20, "width": 128, "height": 96}
    stated = {f"openslide.bounds-{name}": str(value) for name, value in bounds.items()}
    monkeypatch.setattr(openslide.OpenSlide, "properties", stated)
    assert_tiles_of(pixels, cut(path))


def test_large_images_need_no_openslide(tmp_path, draw_slide, write_pyramid, monkeypatch):
    pixels = draw_slide(LAYOUT)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    write_pyramid(tmp_path / "a.tif", pixels)
    (tmp_path / "a.svs").write_bytes(b"II*\0")
    monkeypatch.setattr(opening, "find_spec", lambda name: None)
    monkeypatch.setattr(formats, "MAX_PIXELS", 1000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4000)
    for name in ("a.png", "a.tif"):
        assert_tiles_of(pixels, cut(tmp_path / name))
    with pytest.raises(DubitoError, match=r"pip install .*\[slides\]"):
        cut(tmp_path / "a.svs")
    monkeypatch.setattr(flat, "MAX_PIXELS", 2000)
    with pytest.raises(UnreadableImageError, match="too large to hold whole"):
        cut(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.tif", "a.svs"])
def test_a_truncated_slide_is_unreadable(tmp_path, draw_slide, write_pyramid, name):
    path = write_pyramid(tmp_path / name, draw_slide(LAYOUT))
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(UnreadableImageError, match=r"damaged|truncated"):
        cut(path)


def test_real_slides(shared_data):
    aperio = shared_data / "formats" / "cmu_small_region.svs"
    with SlideReader(256, 0.25, mpp=0.5).open(aperio) as tiles:
        x, y = tiles.corners[30].tolist()
        expected = openslide.OpenSlide(aperio).read_region((x, y), 0, (256, 256)).convert("RGB")
        np.testing.assert_array_equal(tiles.read(30, 256), expected)
    with SlideReader(224, 0.25).open(shared_data / "her2_cores" / "0" / "9b0f64d1.jpg") as tiles:
        kept = [xy for i, xy in enumerate(tiles.corners.tolist()) if tiles.read(i, 8) is not None]
    assert all([x, y] in kept for x in range(672, 2016, 224) for y in range(672, 2016, 224))
    assert not [xy for xy in kept if xy[0] in (0, 2464)]


@pytest.mark.parametrize("tile", [None, (32, 32)])
@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}},
        {
            "ome": True,
            "resolution": (72, 72),
            "metadata": {f"PhysicalSize{axis}": 500 for axis in "XY"}
            | {f"PhysicalSize{axis}Unit": "nm" for axis in "XY"},
        },
        {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "micron"}},
        {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "\\u00B5m"}},
        {"imagej": True, "resolution": (2000, 2000), "metadata": {"unit": "mm"}},
    ],
)
def test_the_resolution_may_be_in_the_description(tmp_path, draw_slide, options, tile):
    tifffile.imwrite(tmp_path / "a.tif", draw_slide(LAYOUT), tile=tile, **options)
    with open_slide(tmp_path / "a.tif") as slide:
        assert slide.mpp == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize(
    "layout",
    [
        {"tile": (16, 16)},
        {"tile": (32, 32), "compression": "zlib", "predictor": True},
        {"rowsperstrip": 20},
    ],
)
def test_levels_in_subifds_are_used(tmp_path, draw_slide, layout):
    pixels = draw_slide(LAYOUT)
    half = 255 - pixels[::2, ::2]  # unlike any reduction of the first level
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(pixels, tile=(32, 32), subifds=2)
        tiff.write(half, subfiletype=1, **layout)
        tiff.write(pixels[:32, :32], subfiletype=1)  # a label
    with open_slide(tmp_path / "a.ome.tif") as slide:
        np.testing.assert_array_equal(slide.thumbnail(128), pixels)
        np.testing.assert_array_equal(slide.region((20, 10, 128, 96), (54, 43)), half[5:, 10:])
        np.testing.assert_array_equal(
            slide.thumbnail(16), Image.fromarray(half).resize((16, 12), Image.Resampling.BOX)
        )


@pytest.mark.parametrize("stored_as", ["ycbcr", "rgb"])
def test_a_subifd_may_hold_jpeg_tiles(tmp_path, stored_as):
    colour = (200, 60, 30)
    Image.new("RGB", (32, 32), colour).save(
        tile := io.BytesIO(), "JPEG", keep_rgb=stored_as == "rgb"
    )
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(np.zeros((128, 128, 3), np.uint8), tile=(32, 32), subifds=1)
        level = {"shape": (64, 64, 3), "dtype": "u1", "tile": (32, 32), "photometric": stored_as}
        tiff.write(iter([tile.getvalue()] * 4), compression="zlib", subfiletype=1, **level)
    with tifffile.TiffFile(path, mode="r+b") as tiff:  # tifffile alone cannot write JPEG
        tags = tiff.pages.first.pages[0].tags
        tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
        if stored_as == "ycbcr":
            tags["YCbCrSubSampling"].overwrite((2, 2))
    with open_slide(path) as slide:
        np.testing.assert_allclose(
            slide.thumbnail(64), np.broadcast_to(colour, (64, 64, 3)), atol=3
        )
