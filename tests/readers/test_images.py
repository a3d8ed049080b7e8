import importlib.util
import io
import struct
import zlib

import numpy as np
import openjpeg
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from dubito.readers.files import find_inputs
from dubito.readers.images import decode, load_pixels, pixel_digest, read_image
from dubito.readers.intensity import NotingScale, Scale
from dubito.readers.sources import WholeSlideError
from dubito.support.errors import DubitoError, UnreadableImageError

COLOURS = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


def guessed_depth(content):
    decode(content, scale := NotingScale())
    return next(iter(scale.depths), None)


def saved(image, format, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def lzw_tiff(values, planes=False, **options):
    """tifffile lays the file out and Pillow compresses it, since neither can do both."""
    strips = []
    for strip in np.moveaxis(values, 2, 0) if planes else [values]:
        content = saved(
            np.frombuffer(strip.tobytes(), np.uint8)[None], "TIFF", compression="tiff_lzw"
        )
        tags = Image.open(io.BytesIO(content)).tag_v2
        strips.append(content[tags[273][0] :][: tags[279][0]])
    layout = {"shape": (3, *values.shape[:2]), "planarconfig": "separate"} if planes else {}
    options |= {"shape": values.shape, "dtype": values.dtype, "compression": "zlib"} | layout
    file = io.BytesIO(tiff(iter(strips), byteorder=values.dtype.str[0], **options))
    with tifffile.TiffFile(file) as written:
        written.pages.first.tags["Compression"].overwrite(tifffile.COMPRESSION.LZW)
    return file.getvalue()


def png(width, height, colour_type, rows):
    """A 16-bit PNG from its specification, since Pillow cannot write deep colour."""
    header = struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in [(b"IHDR", header), (b"IDAT", body), (b"IEND", b"")]
    )


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
@pytest.mark.parametrize(
    "write",
    [
        lambda values: saved(values, "PNG"),
        lambda values: saved(values, "TIFF", compression="tiff_lzw"),
        lambda values: tiff(values, byteorder=">"),
        lambda values: tiff(values.astype(np.float32)),
    ],
)
def test_deep_greyscale_is_divided_by_the_white_of_its_depth(write, white):
    values = np.array([[3, white // 2, white - 9]], np.uint16)
    pixels = read_image(write(values))
    assert (pixels.dtype, pixels.shape) == (np.float32, (1, 3, 3))
    assert_allclose(pixels, np.dstack([values / white] * 3), atol=1e-7)


@pytest.mark.parametrize(
    "write",
    [
        lambda values: png(2, 1, 2, values),
        lambda values: tiff(values, photometric="rgb"),
        lambda values: tiff(np.moveaxis(values, 2, 0), photometric="rgb", planarconfig="separate"),
        lambda values: lzw_tiff(values, photometric="rgb"),
    ],
)
def test_twelve_bit_colour_keeps_its_low_byte(write):
    values = np.array([[[4095, 1, 2048], [0, 300, 77]]], np.uint16)
    assert_allclose(read_image(write(values)), values / 4095, atol=1e-7)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.float32([0.1, 0.25, 0.9]), [0.1, 0.25, 0.9]),
        (np.float64([0.001, 0.002, 0.005]), [0, 0.25, 1]),
        (np.float32([10.5, 110.5, 410.5]), [0, 0.25, 1]),
        (np.int16([-1000, 0, 3000]), [0, 0.25, 1]),
    ],
)
def test_fractions_are_kept_and_other_scales_stretched(values, expected):
    assert_allclose(read_image(tiff(values[None]))[0, :, 0], expected, atol=1e-7)


@pytest.mark.parametrize("dtype", [">u2", "<i2", "<i4", "<f4"])
def test_the_usual_deep_tiffs_are_read_under_lzw(dtype):
    pixels = read_image(lzw_tiff(np.array([[1, 300, 4095]], dtype)))
    assert_allclose(pixels[0, :, 0] * 4095, [1, 300, 4095], atol=0.01)


@pytest.mark.parametrize(
    "content",
    [
        *(lzw_tiff(np.array([[1, 300, 4095]], dtype)) for dtype in (">f4", ">i2", "<u4", "<f8")),
        lzw_tiff(np.dstack([np.uint16([[1, 300, 4095]])] * 3), planes=True, photometric="rgb"),
    ],
    ids=["big-endian float", "big-endian signed", "32-bit", "double", "colour planes"],
)
def test_a_tiff_that_pillow_would_misread_is_left_to_imagecodecs(content):
    if importlib.util.find_spec("imagecodecs"):
        assert_allclose(read_image(content)[0, :, 0] * 4095, [1, 300, 4095], atol=0.01)
    else:
        with pytest.raises(UnreadableImageError, match="pip install imagecodecs"):
            read_image(content)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_whose_zero_is_white_is_inverted(dtype):
    values = np.array([[0, np.iinfo(dtype).max]], dtype)
    assert_array_equal(read_image(tiff(values, photometric="miniswhite"))[0, :, 0], [1, 0])


@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        ("1", 1, "PNG", (1, 1, 1)),
        ("L", 51, "BMP", (0.2, 0.2, 0.2)),
        ("P", (255, 0, 51), "GIF", (1, 0, 0.2)),
        ("LA", (0, 51), "PNG", (0.8, 0.8, 0.8)),
        ("RGBA", (255, 0, 51, 255), "PNG", (1, 0, 0.2)),
        ("RGBA", (255, 0, 0, 51), "TIFF", (1, 0.8, 0.8)),
        ("RGBA", (9, 9, 9, 0), "PNG", (1, 1, 1)),
        ("CMYK", (0, 255, 204, 0), "TIFF", (1, 0, 0.2)),
        ("YCbCr", (51, 128, 128), "JPEG", (0.2, 0.2, 0.2)),
        ("HSV", (0, 255, 255), None, (1, 0, 0)),
        ("RGBX", (255, 0, 51, 0), None, (1, 0, 0.2)),
        ("RGBa", (51, 0, 0, 51), None, (1, 0.8, 0.8)),
        ("I", 819, None, (819 / 1023,) * 3),
    ],
)
def test_pillow_modes_become_rgb_over_white(mode, colour, format, expected):
    image = Image.new(mode, (8, 8), colour)
    pixels = read_image(saved(image, format) if format else image)
    assert_allclose(pixels, np.broadcast_to(expected, (8, 8, 3)), atol=1e-6)


@pytest.mark.parametrize("mode", Image.MODES)
def test_no_pillow_mode_is_refused(mode):
    assert read_image(Image.new(mode, (3, 2))).shape == (2, 3, 3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(orientation):
    (exif := Image.Exif())[274] = orientation
    content = saved(COLOURS, "PNG", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content)))) / 255
    tag = [(274, "H", 1, orientation)]
    deep = tiff(COLOURS * np.uint16(257), extratags=tag)
    for file in (content, tiff(COLOURS, extratags=tag), deep):
        assert_allclose(read_image(file), expected, atol=1e-7)
    assert read_image(saved(COLOURS, "JPEG", exif=exif)).shape == expected.shape


@pytest.mark.parametrize("name", ["scan", "scan.JPG", "scan.dcm"])
def test_content_decides_the_format(tmp_path, name):
    (tmp_path / name).write_bytes(saved(COLOURS, "PNG"))
    assert_array_equal(read_image(tmp_path / name), COLOURS / np.float32(255))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000"])
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
@pytest.mark.filterwarnings("ignore")
def test_a_truncated_file_is_named_and_never_padded(tmp_path, format, kept):
    content = saved(COLOURS, format)
    (tmp_path / "cut").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(UnreadableImageError, match=r"cut: .*(truncated|damaged)"):
        read_image(tmp_path / "cut")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"just a note", "not a readable image"),
        ("no/such/file.png", "No such file"),
        (tiff(np.zeros((5, 8, 8), np.uint8)), r"multi-frame \(5 frames"),
        (
            saved(COLOURS, "PNG", save_all=True, append_images=[Image.new("RGB", (32, 24))]),
            r"multi-frame \(2 frames",
        ),
        (tiff(np.float32([[0, np.nan]])), "NaN"),
        (np.zeros((3, 8, 8), np.uint8), r"shape \(3, 8, 8\)"),
        (COLOURS.astype(np.float32), "scale 0 to 1"),
        # These headers have no pixels behind them, so decoding would say "truncated".
        (png(9000, 8000, 0, []), "9,000 x 8,000 pixels, over the limit of 64,000,000"),
        (png(10**6, 10**6, 0, []), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(source, cause):
    with pytest.raises(UnreadableImageError, match=cause):
        read_image(source)


def test_a_jpeg_that_ends_in_zeros_is_truncated():
    content = saved(COLOURS, "JPEG", exif=b"Exif\0\0 a thumbnail's end: \xff\xd9")
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(content[:-200] + bytes(5000))


def test_volumes_and_slides_are_refused_by_name(tmp_path):
    (tmp_path / "brain.nrrd").write_bytes(b"NRRD0004")
    with pytest.raises(UnreadableImageError, match="a volume"):
        read_image(tmp_path / "brain.nrrd")
    with pytest.raises(WholeSlideError):
        read_image(tiff(COLOURS, tile=(16, 16), description="Aperio Image Library"))


def test_unclipped_noise_passes_through_an_array_unchanged():
    noisy = np.random.default_rng(0).normal(0.5, 1, (64, 64, 3)).astype(np.float32)
    assert_array_equal(read_image(noisy), noisy)


def test_a_model_sees_the_same_antialiased_pixels_from_a_file_and_its_array():
    stripes = np.tile(np.uint8([0, 255]), (64, 32))
    pixels = load_pixels(saved(stripes, "PNG"), 16)
    assert_allclose(pixels[:, 1:-1], 0.5, atol=1e-6)
    assert_array_equal(pixels, load_pixels(read_image(stripes), 16))


def test_the_digest_depends_on_pixels_alone():
    grey = COLOURS[..., 0]
    twins = [saved(grey, "PNG"), saved(np.dstack([grey] * 3), "BMP"), tiff(grey * np.uint16(257))]
    digests = {pixel_digest(read(twin)) for twin in twins for read in (read_image, decode)}
    assert len(digests) == 1
    others = [read_image(grey) + np.float32(1e-4), grey.reshape(32, 24), COLOURS]
    assert len(digests | set(map(pixel_digest, others))) == 4


DIM = np.full((64, 64), 900, np.uint16)


@pytest.mark.parametrize(
    "content",
    [
        b"P5 64 64 4095\n" + DIM.astype(">u2").tobytes(),
        b"P2 1 1 4095\n900\n",
        openjpeg.encode(DIM, bits_stored=12),
        tiff(DIM, extratags=[(281, "H", 1, 4095)]),
        lzw_tiff(DIM, extratags=[(281, "H", 1, 4095)]),
        tiff(DIM, ome=True, metadata={"SignificantBits": 12}),
    ],
    ids=["PGM", "plain PGM", "JPEG 2000", "TIFF", "LZW", "OME"],
)
def test_a_stated_white_is_believed(content):
    assert_allclose(read_image(content), 900 / 4095, atol=1e-4)
    assert guessed_depth(content) is None


@pytest.mark.parametrize("stated", [255, 65535])
def test_a_tiffs_white_is_ignored_if_exceeded_or_the_default(stated):
    assert_allclose(read_image(tiff(DIM, extratags=[(281, "H", 1, stated)])), 900 / 1023)


def test_one_white_holds_whatever_the_brightest_pixel():
    plain, metal = (saved(np.uint16([[1000, top]]), "PNG") for top in (2500, 4200))
    assert [guessed_depth(each) for each in (plain, metal, saved(COLOURS, "PNG"))] == [12, 14, None]
    assert_allclose(decode(plain, Scale(white=4095)), [[1000 / 4095, 2500 / 4095]])
    assert_allclose(decode(metal, Scale(white=4095)), [[1000 / 4095, 1]])
    assert_allclose(decode(metal, Scale(window=(1500, 2000))), [[0.25, 1]])
    assert_array_equal(decode(COLOURS, Scale(white=4095, window=(40, 400))), COLOURS)


YCBCR = np.asarray(Image.fromarray(COLOURS).convert("YCbCr"))
STUDIO = np.rint([16, 128, 128] + (YCBCR - [0, 128, 128]) * [219, 224, 224] / 255).astype(np.uint8)
LEVELS = [16, 1, 235, 1, 128, 1, 240, 1, 128, 1, 240, 1]
INDICES = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32)


def studio_tiff(**options):
    file = io.BytesIO(tiff(STUDIO, photometric="ycbcr", subsampling=(1, 1), **options))
    with tifffile.TiffFile(file) as written:
        written.pages.first.tags["ReferenceBlackWhite"].overwrite(LEVELS)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(saved(Image.fromarray(COLOURS).convert(mode), "TIFF") for mode in ("YCbCr", "CMYK")),
        tiff(np.moveaxis(YCBCR, 2, 0), photometric="ycbcr", planarconfig="separate"),
        tiff(YCBCR * np.uint16(256), photometric="ycbcr"),
        studio_tiff(),
        studio_tiff(compression="zlib"),
        tiff(INDICES, colormap=np.resize(COLOURS * np.uint16(257), (65536, 3)).T),
    ],
    ids=["YCbCr", "CMYK", "planes", "deep", "studio", "studio by libtiff", "deep palette"],
)
def test_a_tiffs_colour_space_is_converted(content):
    assert_allclose(read_image(content) * 255, COLOURS, atol=5)


def test_lab_a_shallow_palette_and_premultiplied_alpha():
    # sRGB's red has L* 54, a* 81 and b* 70 under D50.
    lab = tiff(np.full((2, 2, 3), (138, 81, 70), np.uint8), photometric="cielab")
    assert_allclose(read_image(lab)[0, 0], (1, 0, 0), atol=0.04)
    palette = tiff(np.uint8([[0]]), colormap=np.resize(np.uint16([255, 0, 51]), (256, 3)).T)
    assert_allclose(read_image(palette)[0, 0], (1, 0, 0.2))
    faint = tiff(
        np.uint16([[[51, 0, 0, 51]]]) * 257, photometric="rgb", extrasamples=["assocalpha"]
    )
    assert_allclose(read_image(faint)[0, 0], (1, 0.8, 0.8), atol=1e-6)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.moveaxis(COLOURS, 2, 0), {"photometric": "cielab", "planarconfig": "separate"}),
        (COLOURS, {"photometric": "icclab"}),
        (DIM, {"photometric": "cfa"}),
        (
            np.zeros((8, 8, 4), np.uint8),
            {"photometric": "separated", "extratags": [(332, "H", 1, 2)]},
        ),
    ],
)
def test_a_colour_space_that_is_not_converted_is_named(values, options):
    with pytest.raises(UnreadableImageError, match=f"space {options['photometric'].upper()}"):
        read_image(tiff(values, **options))


@pytest.mark.parametrize(
    ("tag", "value"), [("ImageWidth", 31), ("ImageWidth", 33), ("ImageLength", 40)]
)
def test_a_tiff_whose_header_has_another_size_is_refused(tag, value):
    file = io.BytesIO(tiff(COLOURS, rowsperstrip=8, metadata=None) + bytes(999))
    with tifffile.TiffFile(file) as written:
        written.pages.first.tags[tag].overwrite(value)
    with pytest.raises(UnreadableImageError, match="another size"):
        read_image(file.getvalue())


@pytest.mark.parametrize("shape", [(64, 96), (96, 70, 3)])
def test_a_tiff_with_its_width_and_height_swapped_is_refused(shape):
    steps = np.random.default_rng(0).normal(size=shape)
    pixels = (128 + steps.cumsum(0).cumsum(1)).clip(0, 255).astype(np.uint8)
    file = io.BytesIO(tiff(pixels, metadata=None))
    assert read_image(file.getvalue()).shape[:2] == shape[:2]
    with tifffile.TiffFile(file) as written:
        tags = {"ImageWidth": shape[0], "ImageLength": shape[1], "RowsPerStrip": shape[1]}
        for tag, value in tags.items():
            written.pages.first.tags[tag].overwrite(value)
    with pytest.raises(UnreadableImageError, match="another size"):
        read_image(file.getvalue())


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_cut_jpeg_with_an_end_marker_is_told_from_one_that_ends_in_grey(mode, options):
    pixels = np.tile(COLOURS, (3, 2, 1))
    pixels[-24:] = 128
    content = saved(Image.fromarray(pixels).convert(mode), "JPEG", **options)
    assert_allclose(read_image(content + b"a trailer")[-1], 0.5, atol=0.01)
    cuts = [
        len(content) * 2 // 3,
        *([content.index(b"\xff\xd1")] if len(options) and "progressive" not in options else []),
    ]
    for cut in cuts:
        with pytest.raises(UnreadableImageError, match="truncated"):
            read_image(content[:cut] + b"\xff\xd9")


@pytest.mark.parametrize("end", [b"", b"\xff\xd9"])
def test_a_cut_jpeg_inside_a_tiff_is_refused(end):
    content = bytearray(saved(COLOURS, "TIFF", compression="jpeg"))
    assert read_image(bytes(content)).shape == COLOURS.shape
    tags = Image.open(io.BytesIO(content)).tag_v2
    start, length = tags[273][0], tags[279][0]
    content[start + length // 2 : start + length] = end.ljust(length - length // 2, b"\0")
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_image(bytes(content))


def test_stray_bytes_and_a_thumbnail_do_not_make_a_jpeg_truncated():
    exif = b"Exif\0\0" + saved(COLOURS, "JPEG")
    content = saved(COLOURS, "JPEG", exif=exif, progressive=True)
    assert_array_equal(read_image(content[:20] + b"\0\0" + content[20:]), read_image(content))


def test_avif_is_read_and_heic_is_named_with_a_remedy():
    flat = np.full((16, 16, 3), (200, 60, 30), np.uint8)
    assert_allclose(read_image(saved(flat, "AVIF")) * 255, flat, atol=3)
    with pytest.raises(UnreadableImageError, match=r"HEIC.*export it as JPEG"):
        read_image(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(200))


@pytest.mark.parametrize("name", ["~few/scan.png", "x" * 5000, "a\0b"])
def test_an_odd_path_is_an_unreadable_input(name):
    (path,) = find_inputs([name])
    with pytest.raises(UnreadableImageError):
        read_image(path)


def test_an_empty_path_is_not_the_working_folder():
    with pytest.raises(DubitoError, match="empty"):
        find_inputs([""])
