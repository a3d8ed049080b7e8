"""A large file is read at no more detail than a model uses, and a run decodes it once."""

import io
from collections import Counter

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_windowing

import dubito
from dubito.data.duplicates import fingerprint
from dubito.model.repeats import sketches_of_thumbnails
from dubito.readers import raster
from dubito.readers.images import decode, load_pixels, pixel_digest, reduced
from dubito.readers.kept import decoding_once
from dubito.readers.parts import Reader
from dubito.readers.regions import Box, Marked
from dubito.readers.several import PartsReader
from dubito.support.errors import UnreadableImageError

SIZE, REDUCING = 16, Reader(reduces=True)
WINDOW = {"WindowCenter": 30000, "WindowWidth": 50000}
ROWS, COLUMNS = np.indices((137, 161))  # neither halves evenly
WAVES = 0.5 + 0.2 * np.sin(ROWS / 20) + 0.2 * np.cos(COLUMNS / 30)


def jpeg(**options):
    image, file = (
        Image.fromarray(np.uint8(255 * np.dstack([WAVES, 1 - WAVES, WAVES]))),
        io.BytesIO(),
    )
    image.save(file, "JPEG", quality=95, **options)
    return file.getvalue()


def as_jpeg_2000(path, cut=None, **options):
    dataset, file = pydicom.dcmread(path), io.BytesIO()
    Image.fromarray(dataset.pixel_array).save(file, "JPEG2000", no_jp2=True, **options)
    dataset.PixelData = encapsulate([file.getvalue()[:cut]])
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000Lossless
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("progressive", [False, True])
def test_a_large_jpeg_is_decoded_small_and_still_refused_when_cut(progressive):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned
    content = jpeg(progressive=progressive, exif=exif)
    assert decode(content, least_side=2 * SIZE).shape == (41, 35, 3)
    assert_allclose(REDUCING.load(content, SIZE)[0], load_pixels(content, SIZE), atol=0.07)
    with pytest.raises(UnreadableImageError, match="truncated"):
        REDUCING.load(content[: content.index(b"\xff\xda") + 150] + b"\xff\xd9", SIZE)


@pytest.mark.parametrize(
    ("attributes", "options", "shape"),
    [
        (WINDOW, {}, (35, 41)),
        (WINDOW | {"photometric": "MONOCHROME1"}, {"tile_size": (64, 64)}, (35, 41)),
        (WINDOW, {"num_resolutions": 2}, (69, 81)),
        (WINDOW | {"PixelPaddingValue": 0}, {}, WAVES.shape),
        (WINDOW | {"ShutterShape": "RECTANGULAR"}, {}, WAVES.shape),
        (WINDOW | {"BurnedInAnnotation": "YES"}, {}, WAVES.shape),
        ({}, {}, WAVES.shape),
    ],
)
def test_jpeg_2000_skips_levels_where_the_picture_stays_the_same(
    make_dicom, attributes, options, shape
):
    path = as_jpeg_2000(make_dicom(np.uint16(65535 * WAVES), **attributes), **options)
    assert decode(path, least_side=2 * SIZE).shape == shape
    assert_allclose(REDUCING.load(path, SIZE)[0], load_pixels(path, SIZE), atol=0.07)


def test_jpeg_2000_of_12_bits_keeps_its_brightness(make_dicom):
    path = make_dicom(np.uint16(4095 * WAVES), bits=12, WindowCenter=2048, WindowWidth=4096)
    dataset = pydicom.dcmread(path)
    dataset.compress(pydicom.uid.JPEG2000Lossless)
    dataset.save_as(path)
    assert_allclose(decode(path, least_side=2 * SIZE), WAVES[::4, ::4], atol=0.01)


def test_jpeg_2000_that_is_cut_is_refused(make_dicom):
    path = as_jpeg_2000(make_dicom(np.uint16(65535 * WAVES), **WINDOW), cut=-400)
    with pytest.raises(UnreadableImageError, match="truncated"):
        REDUCING.load(path, SIZE)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_a_frame_with_more_pixels_than_values_is_windowed_alike(make_dicom, dtype):
    limits = np.iinfo(dtype)
    stored = np.random.default_rng(0).integers(limits.min, limits.max, (370, 370), dtype)
    path = make_dicom(stored, WindowCenter=1000, WindowWidth=40000)
    expected = (apply_windowing(stored, pydicom.dcmread(path)) - limits.min) / 65535
    assert_allclose(decode(path), expected, atol=1e-6)
    assert_array_equal(decode(path, least_side=2 * SIZE), reduced(decode(path), SIZE))


def test_an_image_is_reduced_as_pillow_reduces_it_whole():
    pixels = np.random.default_rng(0).random((129, 161), np.float32)  # one row is left over
    assert_array_equal(reduced(pixels, SIZE), Image.fromarray(pixels).reduce(4))


def test_a_region_and_a_digest_keep_full_detail():
    content = jpeg()
    marked = Marked(content, (Box(10, 10, 120, 120),))
    regions = [Reader(margin=0, reduces=x).load(marked, SIZE) for x in (True, False)]
    assert_array_equal(*regions)
    assert pixel_digest(REDUCING.sample(content, True)) == pixel_digest(decode(content))


def test_the_image_around_a_region_is_sketched_as_a_survey_sketches_it(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    reader, marked = Reader(margin=0), Marked(path, (Box(10, 10, 40, 40),))
    with decoding_once(SIZE):
        surveyed = fingerprint(reader.sample(marked, True))["sketch"]
        with reader.open(marked) as parts:
            (found,) = sketches_of_thumbnails([parts.uncropped(SIZE)])
    assert found.tobytes() == surveyed.tobytes()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.dcm", "volume.dcm"])
def test_kept_pixels_are_those_of_a_new_decoding(name, make_dicom, tmp_path):
    path, values = tmp_path / name, np.uint16(65535 * WAVES)

    def write(values):
        if name == "volume.dcm":
            make_dicom(np.stack([values, values // 2]), name=name, **WINDOW)
        elif name == "a.dcm":
            as_jpeg_2000(make_dicom(values, name=name, **WINDOW))
        else:
            Image.fromarray(np.uint8(values >> 8)).save(path)

    write(values)
    reader = PartsReader(reduces=True)
    expected, at_full = reader.load(path, SIZE), PartsReader().load(path, SIZE)
    with decoding_once(SIZE):
        with reader.open(path) as frames:
            frames.overview() if len(frames) > 1 else reader.sample(path, True)
        for _ in range(2):
            assert_array_equal(reader.load(path, SIZE), expected)
        assert_array_equal(PartsReader().load(path, SIZE), at_full)
        write(values[:40] // 9)
        assert reader.load(path, SIZE).mean() < 0.2 < expected.mean()


def test_training_and_evaluating_each_decode_a_file_once(make_images, tiny_vit, monkeypatch):
    folder, decoded, read = make_images(24), Counter(), raster.read_raster

    def counting(file, *arguments, **options):
        decoded[file.name] += 1
        return read(file, *arguments, **options)

    monkeypatch.setattr(raster, "read_raster", counting)
    model = dubito.train(folder, encoder=tiny_vit, method="softmax")
    assert set(decoded.values()) == {1}
    dubito.evaluate(model, folder, shifts="noise=0.1")
    assert set(decoded.values()) == {2}
