import sys
from importlib import import_module

import av
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from pydicom import uid
from pydicom.encaps import encapsulate

from dubito.readers import formats
from dubito.readers.images import read_image
from dubito.readers.volumes.frames import is_volume
from dubito.support.errors import UnreadableImageError

FRAMES = 40


def picture(index):
    """Its red tells its index, and its top is blue."""
    pixels = np.full((48, 64, 3), (40 + 4 * index, 120, 40), np.uint8)
    pixels[:16, :, 2] = 200
    return pixels


def write_clip(path, codec, pixel_format="yuv420p", draw=picture, prepare=None, **options):
    with av.open(path, "w", options=options) as clip:
        video = clip.add_stream(codec, 25, width=64, height=48, pix_fmt=pixel_format)
        if prepare:
            prepare(video)
        for index in range(FRAMES):
            clip.mux(video.encode(av.VideoFrame.from_ndarray(draw(index))))
        clip.mux(video.encode())
    return path


def with_frames_out_of_order(video):
    video.codec_context.max_b_frames = 2


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mp4", "mpeg4", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.avi", "rawvideo", "bgr24"),
        ("a.avi", "ffv1", "bgr0"),
    ],
)
def test_frames_are_sampled_evenly_in_the_order_shown(
    read_frames, tmp_path, name, codec, pixel_format
):
    prepare = with_frames_out_of_order if codec == "mpeg4" else None
    path = write_clip(tmp_path / name, codec, pixel_format, prepare=prepare)
    for source in (path, path.read_bytes()):
        assert is_volume(source)
        frames = read_frames(source, 4)
        assert (frames.count, frames.indices) == (FRAMES, [5, 15, 25, 35])
        expected = [picture(index)[[4, 40], 32] for index in frames.indices]
        assert_allclose([frame[[4, 40], 32] for frame in frames.pixels], expected, atol=7)
    assert len(read_frames(path, 99).pixels) == FRAMES
    with pytest.raises(UnreadableImageError, match="a clip"):
        read_image(path)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ([0, 1, 0, -1, 0], lambda x: np.rot90(x, -1)),  # a phone held upright
        ([0, -1, 0, 1, 0], np.rot90),
        ([-1, 0, 0, 0, -1], lambda x: np.rot90(x, 2)),
        ([-1, 0, 0, 0, 1], np.fliplr),
        ([1, 0, 0, 0, -1], np.flipud),
        ([0, 1, 0, 1, 0], lambda x: x.swapaxes(0, 1)),
    ],
)
def test_a_clip_is_turned_and_mirrored_by_its_display_matrix(read_frames, tmp_path, matrix, shown):
    def noise(index):
        return np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)

    content = bytearray(write_clip(tmp_path / "a.mp4", "mpeg4", draw=noise).read_bytes())
    (stored,) = read_frames(bytes(content), 1).pixels
    start = content.index(b"tkhd") + 44  # ISO 14496-12
    content[start : start + 20] = (np.array(matrix) << 16).astype(">i4").tobytes()
    assert np.array_equal(read_frames(bytes(content), 1).pixels[0], shown(stored))


@pytest.mark.parametrize(
    ("name", "codec", "syntax"),
    [
        ("a.mp4", "h264", uid.MPEG4HP41),
        ("a.ts", "h264", uid.MPEG4HP41),
        ("a.h264", "h264", uid.MPEG4HP41F),
        ("a.mpg", "mpeg2video", uid.MPEG2MPML),
    ],
)
def test_video_inside_dicom_is_a_clip(read_frames, tmp_path, make_dicom, name, codec, syntax):
    stream = write_clip(tmp_path / name, codec).read_bytes()
    dataset = pydicom.dcmread(path := make_dicom(picture(0), "RGB", NumberOfFrames=FRAMES))
    dataset.PixelData = encapsulate([stream], fragments_per_frame=2, has_bot=False)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)
    frames = read_frames(path, 4)
    assert is_volume(path) and frames.indices == [5, 15, 25, 35]
    expected = [picture(index)[[4, 40], 32] for index in frames.indices]
    assert_allclose([frame[[4, 40], 32] for frame in frames.pixels], expected, atol=7)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.avi", {})],
)
def test_a_truncated_clip_is_refused(read_frames, tmp_path, name, options):
    def noise(index):
        return np.random.default_rng(index).integers(0, 256, (48, 64, 3), np.uint8)

    content = write_clip(tmp_path / name, "mpeg4", draw=noise, **options).read_bytes()
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_frames(content[: len(content) * 3 // 4], 1)


@pytest.mark.parametrize("options", [{}, {"movflags": "empty_moov"}], ids=["stated", "counted"])
def test_a_clip_past_the_limit_is_refused(read_frames, tmp_path, monkeypatch, options):
    monkeypatch.setattr(formats, "MAX_FRAMES", FRAMES - 1)
    with pytest.raises(UnreadableImageError, match="limit of 39 frames"):
        read_frames(write_clip(tmp_path / "a.mp4", "mpeg4", **options), 1)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.avi", {})])
def test_a_clip_that_is_cut_between_two_frames_is_refused(read_frames, tmp_path, name, options):
    path = write_clip(tmp_path / name, "mpeg4", **options)
    with av.open(path) as clip:
        ends = [packet.pos + packet.size for packet in clip.demux() if packet.size]
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_frames(path.read_bytes()[: ends[30]])


@pytest.mark.parametrize(("name", "first", "count"), [("a.avi", 0, 20), ("a.mp4", -10, 15)])
def test_dropped_frames_and_a_trimmed_start_are_no_damage(
    read_frames, tmp_path, name, first, count
):
    with av.open(tmp_path / name, "w") as clip:
        video = clip.add_stream("mpeg4", 25, width=64, height=48)
        for index in range(0, FRAMES, 2):
            frame = av.VideoFrame.from_ndarray(picture(index))
            frame.pts = first + index
            clip.mux(video.encode(frame))
        clip.mux(video.encode())
    assert len(read_frames(tmp_path / name).pixels) == count


def test_a_title_that_is_not_utf8_is_no_damage(read_frames, tmp_path):
    def titled(video):
        video.metadata["title"] = "Muller"

    written = write_clip(tmp_path / "a.avi", "mpeg4", prepare=titled).read_bytes()
    assert b"Muller" in written
    assert read_frames(written.replace(b"Muller", "Müller".encode("cp1252")), 1).count == FRAMES


def test_a_missing_library_is_not_blamed_on_the_file(read_frames, tmp_path, monkeypatch):
    path = write_clip(tmp_path / "a.mp4", "mpeg4")
    monkeypatch.delitem(sys.modules, import_module("dubito.readers.volumes.clips").__name__)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UnreadableImageError, match=r"may be sound.*pip install .*volumes"):
        read_frames(path)


def test_a_real_clip(read_frames, shared_data):
    path = shared_data / "formats" / "patient_25_R1.mp4"
    with av.open(path) as clip:
        everything = [np.asarray(frame.to_image()) for frame in clip.decode(video=0)]
    frames = read_frames(path, 3)
    assert frames.count == len(everything)
    assert np.array_equal(frames.pixels, [everything[index] for index in frames.indices])
