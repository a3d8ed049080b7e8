import importlib.util
import queue
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from dubito.readers.dicom import isolated
from dubito.readers.images import read_image
from dubito.support.errors import UnreadableImageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RAMP = np.uint16([[0, 1536, 2048, 2559, 4095]])
WINDOW = {"WindowCenter": 2048, "WindowWidth": 1024}
LINEAR = np.array([0, 0, 512 / 1023, 1, 1])


def sample(name):
    """Looked up on disk, because pydicom's own finder may download."""
    folders = [files("pydicom") / "data" / "test_files", files("data_store") / "data"]
    return next(path for folder in folders if (path := Path(str(folder), f"{name}.dcm")).exists())


def table(first, entries, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
    return [item]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (WINDOW, LINEAR),
        ({"WindowCenter": [2048, 10], "WindowWidth": [1024, 20]}, LINEAR),
        (WINDOW | {"VOILUTFunction": "LINEAR_EXACT"}, [0, 0, 0.5, 1023 / 1024, 1]),
        (WINDOW | {"VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp(-4 * (RAMP[0] / 1024 - 2)))),
        ({"WindowCenter": 2048, "WindowWidth": 1}, [0, 0, 1, 1, 1]),
        ({}, RAMP[0] / 4095),
        (WINDOW | {"photometric": "MONOCHROME1"}, 1 - LINEAR),
        (WINDOW | {"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, 1 - LINEAR),
        (
            {
                "RescaleSlope": 2,
                "RescaleIntercept": -4096,
                "WindowCenter": 0.5,
                "WindowWidth": 4097,
            },
            [0, 0.25, 0.5, 3070 / 4096, 1],
        ),
        (WINDOW | {"VOILUTSequence": table(2047, [51, 102, 204], 8)}, [0.2, 0.2, 0.4, 0.8, 0.8]),
        (
            WINDOW | {"ModalityLUTSequence": table(2047, [2559, 2048, 1536], 16)},
            [1, 1, 512 / 1023, 0, 0],
        ),
    ],
)
def test_greyscale_pipeline(make_dicom, attributes, expected):
    pixels = read_image(make_dicom(RAMP, bits=12, **attributes))
    assert_allclose(pixels, np.dstack([expected] * 3), atol=1e-7)


@pytest.mark.parametrize(
    ("photometric", "expected"),
    [("MONOCHROME2", [0, 0, 0, 0.25, 1]), ("MONOCHROME1", [0, 0, 1, 0.75, 0])],
)
def test_padding_is_found_in_stored_values_and_left_out_of_the_range(
    make_dicom, photometric, expected
):
    stored = np.int16([[-2000, -1990, 0, 100, 400]])
    padding = {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1990}
    path = make_dicom(stored, photometric, RescaleSlope=1, RescaleIntercept=-1024, **padding)
    assert_allclose(read_image(path)[0, :, 0], expected)


@pytest.mark.parametrize("name", ["MR_small", "693_UNCR", "MR-SIEMENS-DICOM-WithOverlays"])
def test_real_windows_agree_with_highdicom(name):
    import highdicom

    expected = highdicom.imread(sample(name)).get_frame(1, apply_voi_transform=True)
    assert_allclose(read_image(sample(name))[..., 0], expected, atol=1e-6)


def test_colour_is_converted_exactly_once(make_dicom):
    rgb = np.uint8([[[254, 0, 0], [128, 128, 128]]])
    ybr = np.uint8([[[76, 85, 255], [128, 128, 128]]])
    assert_allclose(read_image(make_dicom(rgb, "RGB")) * 255, rgb, atol=1e-4)
    assert_allclose(read_image(make_dicom(ybr, "YBR_FULL")) * 255, rgb, atol=1e-4)
    lossy = read_image(sample("SC_rgb_dcmtk_+eb+cy+n1")) - read_image(sample("SC_rgb"))
    assert np.abs(lossy).mean() < 0.02


def test_a_palette_may_have_more_entries_than_its_depth_can_count(make_dicom):
    palette = {}
    for colour, last in {"Red": 255, "Green": 0, "Blue": 51}.items():
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [300, 0, 8]
        palette[f"{colour}PaletteColorLookupTableData"] = bytes([0] * 299 + [last])
    path = make_dicom(np.uint16([[43, 299]]), "PALETTE COLOR", **palette)
    assert_allclose(read_image(path)[0], [[0, 0, 0], [1, 0, 0.2]])


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("MR_small_RLE", "MR_small"),
        ("MR_small_jp2klossless", "MR_small"),
        ("MR_small_jpeg_ls_lossless", "MR_small"),
        ("MR_small_bigendian", "MR_small"),
        ("SC_rgb_jpeg_gdcm", "SC_rgb"),
        ("US1_J2KR", "US1_UNCR"),
        ("OBXXXX1A_expb", "OBXXXX1A"),
    ],
)
def test_lossless_encodings_equal_their_twins(name, twin):
    assert_array_equal(read_image(sample(name)), read_image(sample(twin)))


def test_jpeg_ls_without_its_decoder_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "jpeg_ls", None)
    with pytest.raises(UnreadableImageError, match=r"JPEG-LS.*`pip install pyjpegls`"):
        read_image(sample("MR_small_jpeg_ls_lossless"))


@pytest.mark.parametrize("form", ["no suffix", "wrong suffix", "no preamble", "no meta group"])
def test_dicom_is_recognised_by_content(make_dicom, form):
    name = {"no suffix": "IM0001", "wrong suffix": "scan.PNG"}.get(form, "1.2.840.7")
    path = make_dicom(RAMP, name=name, **WINDOW)
    if form == "no preamble":
        path.write_bytes(path.read_bytes()[132:])
    if form == "no meta group":
        pydicom.Dataset({e.tag: e for e in pydicom.dcmread(path)}).save_as(path, implicit_vr=True)
    assert_allclose(read_image(path)[0, :, 0], LINEAR, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("emri_small", r"multi-frame \(10 frames"),
        ("rtplan", r"no pixel data \(RT Plan Storage\)"),
        ("MR_truncated", "truncated"),
        ("badVR", "number of frames is '1A'"),
    ],
)
def test_refusals_name_their_cause(name, cause):
    with pytest.raises(UnreadableImageError, match=f"{name}.dcm: .*{cause}"):
        read_image(sample(name))


def test_frames_that_the_header_does_not_declare_are_refused(make_dicom):
    with pytest.raises(UnreadableImageError, match="multi-frame"):
        read_image(make_dicom(np.ones((3, 4, 4), np.uint16), NumberOfFrames=1))


def test_the_pixel_limit_is_read_from_the_header(make_dicom):
    with pytest.raises(UnreadableImageError, match="too large: 9,000 x 8,000"):
        read_image(make_dicom(RAMP, Rows=8000, Columns=9000))


def test_twelve_bit_jpeg_uses_its_decoder_or_names_it():
    if importlib.util.find_spec("libjpeg"):
        lossy = read_image(sample("JPGExtended")) - read_image(sample("JPEG-LL"))
        assert np.abs(lossy).mean() < 0.01
    else:
        with pytest.raises(UnreadableImageError, match="pylibjpeg-libjpeg"):
            read_image(sample("JPGExtended"))


def with_frame_changed(name, change, path):
    dataset = pydicom.dcmread(sample(name))
    dataset.PixelData = encapsulate(
        [change(next(generate_frames(dataset.PixelData, number_of_frames=1)))]
    )
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "MR_small_RLE",
        "MR_small_jp2klossless",
        "MR_small_jpeg_ls_lossless",
        "SC_rgb_jpeg_gdcm",
        "SC_rgb_jpeg_dcmtk",
    ],
)
def test_a_truncated_frame_is_never_padded(tmp_path, name):
    path = with_frame_changed(name, lambda frame: frame[: len(frame) * 3 // 4], tmp_path / "cut")
    with pytest.raises(UnreadableImageError, match=r"damaged|truncated"):
        read_image(path)


def test_reading_goes_on_after_a_file_crashes_its_decoder(tmp_path):
    def break_header(frame):
        precision = frame.index(b"\xff\xc3") + 4
        return frame[:precision] + b"\x63" + frame[precision + 1 :]

    with pytest.raises(UnreadableImageError, match="crashed"):
        read_image(with_frame_changed("SC_rgb_jpeg_gdcm", break_header, tmp_path / "bad"))
    assert_array_equal(read_image(sample("SC_rgb_jpeg_gdcm")), read_image(sample("SC_rgb")))


def test_the_real_chest_radiograph_has_a_bright_spine(shared_data):
    pixels = read_image(shared_data / "formats" / "RG1_J2KI.dcm")
    assert pixels.shape == (1955, 1841, 3)
    assert pixels[900:1300, 880:1000].mean() > pixels[600:900, 450:600].mean() + 0.2


@pytest.mark.parametrize(
    "name", ["JPEG-LL", "SC_rgb_jpeg_gdcm", "SC_rgb_jpeg_dcmtk", "MR_small_jp2klossless"]
)
def test_a_cut_frame_is_refused_even_with_an_end_marker(tmp_path, name):
    def cut(frame):
        return frame[: len(frame) * 3 // 4] + b"\xff\xd9"

    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(with_frame_changed(name, cut, tmp_path / "cut"))


@pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="needs DCMTK")
@pytest.mark.parametrize("corner", [0, 2048])
def test_a_whole_lossless_frame_may_end_in_the_grey_that_fills_a_cut_one(make_dicom, corner):
    stored = np.random.default_rng(0).integers(0, 4096, (16, 16), np.uint16)
    stored[-4:] = corner
    path = make_dicom(stored, bits=12)
    subprocess.run(["dcmcjpeg", path, path.with_name("packed")], check=True)
    assert_array_equal(read_image(path.with_name("packed")), read_image(path))


@pytest.mark.parametrize("kind", ["XRayAngiographic", "XRayRadiofluoroscopic"])
def test_an_angiogram_is_shown_without_its_modality_table(make_dicom, kind):
    sop_class = getattr(uid, f"{kind}ImageStorage")
    linearising = table(0, np.arange(4096) * 16, 16)
    path = make_dicom(
        RAMP, bits=12, SOPClassUID=sop_class, ModalityLUTSequence=linearising, **WINDOW
    )
    assert_allclose(read_image(path)[0, :, 0], LINEAR, atol=1e-7)


@pytest.mark.parametrize(
    ("stored", "intercept", "first"),
    [
        (np.uint16([[1024, 2048, 3072]]), -1024, -1024),  # none is negative, but some could be
        (np.int16([[8256, 9280, 10304]]), 32768, 40000),  # signed, but none could be negative
    ],
)
def test_a_voi_tables_sign_follows_the_range_of_the_rescale(make_dicom, stored, intercept, first):
    ramp = table(first % 65536, np.arange(4096), 12)
    path = make_dicom(stored, RescaleSlope=1, RescaleIntercept=intercept, VOILUTSequence=ramp)
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.save_as(path)
    assert_allclose(read_image(path)[0, :, 0] * 4095, [1024, 2048, 3072], atol=0.01)


ROW, COLUMN = np.mgrid[1:21, 1:31]
RECTANGLE = {
    "ShutterLeftVerticalEdge": 4,
    "ShutterRightVerticalEdge": 20,
    "ShutterUpperHorizontalEdge": 2,
    "ShutterLowerHorizontalEdge": 15,
}
IN_RECTANGLE = (COLUMN >= 4) & (COLUMN <= 20) & (ROW >= 2) & (ROW <= 15)
CIRCLE = {"CenterOfCircularShutter": [10, 16], "RadiusOfCircularShutter": 8}
IN_CIRCLE = (ROW - 10) ** 2 + (COLUMN - 16) ** 2 <= 64


@pytest.mark.parametrize(
    ("shape", "attributes", "visible"),
    [
        ("RECTANGULAR", RECTANGLE, IN_RECTANGLE),
        ("CIRCULAR", CIRCLE, IN_CIRCLE),
        (
            "CIRCULAR",
            CIRCLE | {"PixelAspectRatio": [2, 1]},
            4 * (ROW - 10) ** 2 + (COLUMN - 16) ** 2 <= 64,
        ),
        (["RECTANGULAR", "CIRCULAR"], RECTANGLE | CIRCLE, IN_RECTANGLE & IN_CIRCLE),
        (
            "POLYGONAL",
            {"VerticesOfThePolygonalShutter": [2, 5, 2, 20, 17, 5]},
            (ROW >= 2) & (COLUMN >= 5) & (ROW + COLUMN <= 22),
        ),
        ("BITMAP", {"ShutterOverlayGroup": 0x6002}, IN_CIRCLE),
        ("RECTANGULAR", dict.fromkeys(RECTANGLE, 0), ROW > 0),
    ],
)
def test_what_a_shutter_hides_is_black_and_left_out_of_the_range(
    make_dicom, shape, attributes, visible
):
    stored = np.where(visible, 100 + 10 * (COLUMN % 3), 4000).astype(np.uint16)
    bitmap = pydicom.DataElement(0x60023000, "OW", pydicom.pixels.pack_bits(~visible))
    dataset = pydicom.dcmread(path := make_dicom(stored, ShutterShape=shape, **attributes))
    dataset.add(bitmap)
    dataset.save_as(path)
    assert_allclose(read_image(path)[..., 0], visible * (COLUMN % 3) / 2)


def test_a_shutter_has_its_own_grey_even_on_colour(make_dicom):
    shutter = CIRCLE | {"ShutterShape": "CIRCULAR", "ShutterPresentationValue": 65535}
    pixels = read_image(make_dicom(np.zeros((20, 30, 3), np.uint8), "RGB", **shutter))
    assert_array_equal(pixels, np.dstack([~IN_CIRCLE] * 3))


def test_a_folder_named_dl_does_not_break_the_decoders(tmp_path):
    (tmp_path / "dl").mkdir()
    program = "import sys, dubito; dubito.read_image(sys.argv[1]); import dl"
    subprocess.run([sys.executable, "-c", program, sample("MR_small")], cwd=tmp_path, check=True)


def test_a_decoder_that_cannot_start_is_not_a_damaged_file(monkeypatch):
    monkeypatch.setattr(isolated, "_idle", queue.SimpleQueue())
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(UnreadableImageError, match=r"may be sound, but its decoder"):
        read_image(sample("JPEG-LL"))
