"""Headers that describe their pixels wrongly, and objects that are no image to classify."""

import io

import numpy as np
import openjpeg
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from pydicom import uid
from pydicom.encaps import encapsulate
from scipy.ndimage import gaussian_filter

from dubito.readers.files import find_inputs
from dubito.readers.images import decode, read_image
from dubito.readers.sources import NotACaseError, WholeSlideError
from dubito.support.errors import UnreadableImageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_SMOOTH = gaussian_filter(np.random.default_rng(0).normal(size=(48, 64, 3)), (4, 4, 0))
PHOTO = np.rint((_SMOOTH - _SMOOTH.min()) / np.ptp(_SMOOTH) * 255).astype(np.uint8)
GREY = PHOTO[..., 0].copy()
SWAPPED = {"Rows": 64, "Columns": 48}


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=98, **options)
    return file.getvalue()


def with_marker(stream, marker):
    """In place of the JFIF marker, which takes 18 bytes."""
    return stream[:2] + marker + stream[20:]


@pytest.fixture
def wrap(make_dicom):
    """A compressed stream under a header for `pixels`."""

    def make(stream, syntax, pixels, **attributes):
        dataset = pydicom.dcmread(make_dicom(pixels, "RGB" if pixels.ndim == 3 else "MONOCHROME2"))
        dataset.update(attributes | {"PixelData": encapsulate([stream])})
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(file := io.BytesIO())
        return file.getvalue()

    return make


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless])
def test_a_lossless_stream_of_another_size_is_refused(make_dicom, syntax):
    dataset = pydicom.dcmread(path := make_dicom(GREY))
    dataset.compress(syntax)
    dataset.update(SWAPPED)
    dataset.save_as(path)
    with pytest.raises(UnreadableImageError, match="header disagrees with its pixels"):
        read_image(path)


def test_a_jpeg_of_another_shape_is_refused(wrap):
    with pytest.raises(UnreadableImageError, match="48 x 64 x 1, but theirs 64 x 48 x 1"):
        read_image(wrap(jpeg(GREY), uid.JPEGBaseline8Bit, GREY, **SWAPPED))
    with pytest.raises(UnreadableImageError, match="64 x 48 x 1, but theirs 64 x 48 x 3"):
        read_image(wrap(jpeg(PHOTO), uid.JPEGBaseline8Bit, GREY))


@pytest.mark.parametrize(
    ("pixels", "attributes", "cause"),
    [
        (GREY, SWAPPED, "rows and columns are swapped"),
        (PHOTO, SWAPPED, "rows and columns are swapped"),
        (PHOTO, {"PlanarConfiguration": 1}, "PlanarConfiguration"),
        (PHOTO, {"PixelData": np.moveaxis(PHOTO, 2, 0).tobytes()}, "PlanarConfiguration"),
        (GREY, {"Columns": 63}, "describes 3,024 bytes, but has 3,072"),
        (GREY, {"Rows": 40}, "describes 2,560 bytes"),
        (GREY * np.uint16(16), {"BitsAllocated": 8, "BitsStored": 8}, "another size or depth"),
        (GREY * np.uint16(16), {"BitsStored": 10, "HighBit": 9}, "more than the 10 bits"),
        (PHOTO, {"PhotometricInterpretation": "MONOCHROME2"}, "channels is 3"),
        (GREY, {"PhotometricInterpretation": "PALETTE COLOR"}, "no palette"),
        (PHOTO, {"PhotometricInterpretation": "YBR_ICT"}, "only JPEG 2000"),
        (PHOTO, {"PhotometricInterpretation": "HSV"}, "colour space HSV"),
    ],
)
def test_uncompressed_pixels_that_would_be_scrambled_are_refused(
    make_dicom, pixels, attributes, cause
):
    with pytest.raises(UnreadableImageError, match=cause):
        read_image(make_dicom(pixels, "RGB" if pixels.ndim == 3 else "MONOCHROME2", **attributes))


def test_patterns_are_not_mistaken_for_scrambling(make_dicom):
    for height, width in [(33, 200), (200, 33), (64, 96), (49, 64)]:
        row, column = np.mgrid[:height, :width]
        stripes = np.random.default_rng(0).integers(0, 256, 200)
        checks = [(row // side + column // side) % 2 * 255 for side in (1, 2, 8)]
        for pattern in (row * width + column, row + column, stripes[row], stripes[column], *checks):
            grey = pattern.astype(np.uint8)
            for path in (make_dicom(grey), make_dicom(np.dstack([grey] * 3), "RGB", name="rgb")):
                assert_allclose(read_image(path)[..., 0] * 255, grey, atol=1e-4)


@pytest.mark.parametrize("layout", ["high", "low, said to be high", "low, under noise"])
def test_the_stored_bits_are_found_in_each_word(make_dicom, layout):
    values = GREY * np.uint16(16)
    noise = np.random.default_rng(0).integers(0, 16, GREY.shape, np.uint16) << 12
    words = {"high": values << 4, "low, under noise": values | noise}.get(layout, values)
    path = make_dicom(words, name="words", BitsStored=12, HighBit=15 if "high" in layout else 11)
    assert_array_equal(read_image(path), read_image(make_dicom(values, bits=12)))


ADOBE_YCBCR = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"


@pytest.mark.parametrize("stated", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize(
    "stream",
    [
        jpeg(PHOTO),
        jpeg(PHOTO, keep_rgb=True),
        *(with_marker(jpeg(PHOTO), m) for m in (ADOBE_YCBCR, b"")),
    ],
    ids=["JFIF", "RGB", "Adobe", "only subsampled"],
)
def test_a_jpeg_is_converted_once_whatever_the_header_says(wrap, stream, stated):
    content = wrap(stream, uid.JPEGBaseline8Bit, PHOTO, PhotometricInterpretation=stated)
    assert np.abs(read_image(content) * 255 - PHOTO).mean() < 2


def test_a_jpeg_has_no_planes_whatever_the_header_says(wrap):
    content = wrap(jpeg(PHOTO), uid.JPEGBaseline8Bit, PHOTO, PlanarConfiguration=1)
    assert np.abs(read_image(content) * 255 - PHOTO).mean() < 2


def test_compressed_pixels_may_state_their_length(wrap):
    content = wrap(jpeg(GREY), uid.JPEGBaseline8Bit, GREY)
    head, _, items = content[:-8].partition(b"OB\0\0\xff\xff\xff\xff")
    stated = head + b"OB\0\0" + len(items).to_bytes(4, "little") + items
    assert_array_equal(read_image(stated), read_image(content))


def test_a_jpeg_2000_that_may_be_converted_twice_is_refused(wrap):
    stream = openjpeg.encode(PHOTO, photometric_interpretation=1, use_mct=True)
    right = wrap(stream, uid.JPEG2000Lossless, PHOTO, PhotometricInterpretation="YBR_RCT")
    assert_allclose(read_image(right) * 255, PHOTO, atol=1e-4)
    with pytest.raises(UnreadableImageError, match="says YBR_FULL"):
        read_image(wrap(stream, uid.JPEG2000Lossless, PHOTO, PhotometricInterpretation="YBR_FULL"))


def test_partial_and_deep_ybr_are_converted(make_dicom):
    # BT.601's colour bars give red as 81, 90, 240. Two pixels share the last two numbers.
    partial = {
        "PhotometricInterpretation": "YBR_PARTIAL_422",
        "PixelData": bytes([81, 81, 90, 240]),
    }
    red = make_dicom(np.zeros((1, 2, 3), np.uint8), "RGB", **partial)
    assert_allclose(read_image(red), [[[1, 0, 0]] * 2], atol=0.01)
    deep = np.asarray(Image.fromarray(PHOTO).convert("YCbCr")) * np.uint16(16)
    assert_allclose(read_image(make_dicom(deep, "YBR_FULL", bits=12)) * 255, PHOTO, atol=4)


def page_of_text():
    page = Image.new("L", (256, 256))
    for line in range(12):
        ImageDraw.Draw(page).text((8, 8 + 20 * line), f"Series {line}  CTDIvol 12.4  DLP 431", 255)
    return np.asarray(page)


SCREEN = {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}


@pytest.mark.parametrize(
    ("pixels", "attributes", "kind"),
    [
        (GREY, {"SeriesDescription": "Dose Report"}, "a page of text"),
        (GREY, {"SeriesDescription": "Patient Protocol"}, "a page of text"),
        (GREY, {"ImageType": ["DERIVED", "SECONDARY", "DOSE_INFO"]}, "a page of text"),
        (page_of_text(), SCREEN, "a screenshot of text"),
        (255 - page_of_text(), {"BurnedInAnnotation": "YES"}, "a screenshot of text"),
        (255 - page_of_text(), {"ConversionType": "SD"}, "a scanned document"),
        (GREY // 128, {"SOPClassUID": uid.SegmentationStorage}, "a segmentation mask"),
    ],
)
def test_text_and_masks_can_be_seen_but_are_no_cases(make_dicom, pixels, attributes, kind):
    path = make_dicom(pixels, **attributes)
    assert_allclose(read_image(path)[..., 0] * 255, pixels, atol=1e-4)
    with pytest.raises(NotACaseError, match=kind):
        decode(path)


@pytest.mark.parametrize(
    "attributes", [SCREEN, {"SeriesDescription": "Low dose chest"}, {"ConversionType": "SD"}]
)
def test_a_captured_scan_is_a_case_despite_its_text(make_dicom, attributes):
    screen = page_of_text().copy()
    screen[100:196, 60:188] = GREY.repeat(2, 0).repeat(2, 1)
    attributes = attributes | {"BurnedInAnnotation": "YES"}
    assert decode(
        make_dicom(GREY if "ConversionType" in attributes else screen, **attributes)
    ).any()


@pytest.mark.parametrize("counts", [0, 0.2])
def test_a_blank_or_sparse_scan_is_not_text(make_dicom, counts):
    speckle = np.random.default_rng(0).poisson(counts, (128, 128)).astype(np.uint8)
    assert decode(make_dicom(speckle, BurnedInAnnotation="YES")).shape == speckle.shape


def test_a_dicom_slide_is_one_input(tmp_path, make_dicom):
    files = {"a-label": ("LABEL", 900), "b-small": ("VOLUME", 64), "c-large": ("VOLUME", 256)}
    for series in "12":
        for name, (role, width) in files.items():
            make_dicom(
                np.stack([PHOTO] * 2) if role == "VOLUME" else PHOTO,
                "RGB",
                name=f"{series}{name}.dcm",
                SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
                SeriesInstanceUID=f"1.{series}",
                ImageType=["ORIGINAL", "PRIMARY", role, "NONE"],
                TotalPixelMatrixColumns=width,
            )
    for inputs in ([tmp_path], sorted(tmp_path.iterdir())):
        assert [path.stem for path in find_inputs(inputs)] == ["1c-large", "2c-large"]
    with pytest.raises(WholeSlideError):
        decode(tmp_path / "1c-large.dcm")
    with pytest.raises(NotACaseError, match="label"):
        decode(tmp_path / "1a-label.dcm")
