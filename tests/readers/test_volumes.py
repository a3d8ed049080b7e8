import io
import tracemalloc

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

from dubito.readers import formats
from dubito.readers.files import list_images
from dubito.readers.images import dicom_tag, load_pixels, read_image
from dubito.readers.intensity import Scale
from dubito.readers.volumes import geometry
from dubito.readers.volumes.frames import is_volume
from dubito.support.errors import DubitoError, UnreadableImageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Each slice is brighter than the last, which a scale for each slice would hide.
SCAN = np.random.default_rng(0).integers(0, 100, (6, 8, 10)) + 100 * np.arange(6)[:, None, None]
SCAN = SCAN.astype(np.int16) - 200
STRETCHED = (SCAN - SCAN.min()) / np.ptp(SCAN)
LPS = np.diag([-1.0, -1, 1, 1])  # DICOM's axes, in NIfTI's terms


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return [dataset]


def nifti(values, affine=LPS, kind=nibabel.Nifti1Image):
    return kind(values, affine).to_bytes()


@pytest.fixture
def make_series(make_dicom):
    """Names and instance numbers are both out of order. `each` gives attributes slice by slice."""

    def make(orientation=(1, 0, 0, 0, 1, 0), **each):
        normal = np.cross(orientation[:3], orientation[3:])
        return [
            make_dicom(
                SCAN[k],
                name=f"IM{number}",
                SeriesInstanceUID="1.2",
                InstanceNumber=number,
                ImageOrientationPatient=list(orientation),
                ImagePositionPatient=(normal * (5 * k - 12)).round(3).tolist(),
                **{name: values[k] for name, values in each.items()},
            )
            for k, number in enumerate([3, 5, 0, 2, 4, 1])
        ]

    return make


def test_every_container_gives_the_same_frames_on_one_scale(
    read_frames, tmp_path, make_dicom, make_series
):
    nibabel.Nifti1Image(SCAN.T, LPS).to_filename(tmp_path / "a.nii.gz")
    whole, deflated, packed = (make_dicom(SCAN, name=name) for name in "abc")
    dataset = pydicom.dcmread(deflated)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(deflated)
    dataset.compress(uid.RLELossless)
    dataset.save_as(packed)
    files = [whole, deflated, packed, tmp_path / "a.nii.gz"]
    series = sorted(make_series())
    sources = [SCAN, nifti(SCAN.T, kind=nibabel.Nifti2Image), *files]
    sources += [file.read_bytes() for file in files]
    assert all(map(is_volume, sources))
    for source in (*sources, series, [file.read_bytes() for file in series]):
        frames = read_frames(source, 2)
        assert (frames.count, frames.indices) == (6, [1, 4])
        assert_allclose(frames.pixels, STRETCHED[[1, 4]], atol=1e-6)
        windowed = read_frames(source, scale=Scale(window=(40, 400))).pixels
        assert_allclose(windowed, ((SCAN + 160) / 400).clip(0, 1), atol=1e-6)
        assert_array_equal(read_frames(source).pixels[4], frames.pixels[1])


def test_eight_bit_frames_are_kept_and_sized_like_any_image(read_frames):
    volume = np.random.default_rng(0).integers(9, 99, (28, 28, 28), np.uint8)
    frames = read_frames(volume, 4, size=14)
    assert frames.indices == [3, 10, 17, 24]
    assert_array_equal(frames.pixels, [load_pixels(volume[index], 14) for index in frames.indices])


def test_a_picture_is_a_volume_of_one_frame(read_frames, make_dicom):
    for picture in (make_dicom(SCAN[0]), np.zeros((8, 8, 3), np.uint8)):
        assert not is_volume(picture)
        assert_array_equal(read_frames(picture, size=4).pixels, [load_pixels(picture, 4)])
    assert not any(map(is_volume, ["no/such/file", b"", b"\x02\x00\x00\x00UL", None]))


def test_each_frame_has_its_own_rescale(read_frames, make_dicom, make_series):
    import highdicom

    intercepts = [0, -100, -200, -300, -400, -500]
    groups = [
        item(PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=intercept))[0]
        for intercept in intercepts
    ]
    shared = item(FrameVOILUTSequence=item(WindowCenter=-150, WindowWidth=100))
    enhanced = make_dicom(
        SCAN, PerFrameFunctionalGroupsSequence=groups, SharedFunctionalGroupsSequence=shared
    )
    series = make_series(
        RescaleIntercept=intercepts, WindowCenter=[-150] * 6, WindowWidth=[100] * 6
    )
    values = SCAN + np.reshape(intercepts, (6, 1, 1))
    expected = highdicom.pixels.apply_voi_window(values, -150, 100)
    assert expected.std() > 0.2
    for source in (enhanced, series):
        assert_allclose(read_frames(source).pixels, expected, atol=1e-6)


def test_slices_with_their_own_windows_share_the_one_that_spans_them(read_frames, make_series):
    centres = [-150, -50, 50, 150, 250, 350]
    exact = ["LINEAR_EXACT"] * 6
    files = make_series(WindowCenter=centres, WindowWidth=[100] * 6, VOILUTFunction=exact)
    assert_allclose(read_frames(files).pixels, (SCAN + 200) / 600, atol=1e-6)


@pytest.mark.parametrize("orientation", [(0, 1, 0, 0, 0, -1), (0.8, 0.6, 0, 0, 0, -1)])
def test_a_series_is_ordered_along_its_own_axis(read_frames, make_series, orientation):
    files = make_series(orientation)
    for given in (sorted(files), files[::-1]):
        assert_allclose(read_frames(given).pixels, STRETCHED, atol=1e-6)


def test_a_faulty_series_names_the_cause_and_the_file(read_frames, make_series, make_dicom):
    files = make_series()
    with pytest.raises(UnreadableImageError, match="2 DICOM series"):
        read_frames([*files, make_dicom(SCAN[0], SeriesInstanceUID="1.3")])
    files[3].write_bytes(files[3].read_bytes()[:-20])
    with pytest.raises(UnreadableImageError, match=r"IM2: .*truncated"):
        read_frames(files)


@pytest.mark.parametrize("axes", ["RAS", "LAS", "PIL", "SRP", "ILA"])
@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_nifti_is_shown_the_same_however_its_axes_are_stored(read_frames, axes, plane):
    shown, spacing = {
        "axial": (STRETCHED, [1, 1, 1, 1]),
        "coronal": (STRETCHED.transpose(1, 0, 2)[:, ::-1], [1, 4, 1, 1]),
        "sagittal": (STRETCHED.transpose(2, 0, 1)[::-1, ::-1], [4, 1, 1, 1]),
    }[plane]
    image = nibabel.Nifti1Image(SCAN.T, LPS * spacing)
    turn = nibabel.orientations.ornt_transform(
        *map(nibabel.orientations.axcodes2ornt, ("LPS", axes))
    )
    assert_allclose(read_frames(image.as_reoriented(turn).to_bytes()).pixels, shown, atol=1e-6)


def test_nifti_has_a_rescale_and_may_be_a_clip(read_frames):
    image = nibabel.Nifti1Image((SCAN.T[:, :, None] + 200) * 2, LPS)
    image.header.set_slope_inter(0.5, -200)
    frames = read_frames(image.to_bytes(), scale=Scale(window=(100, 600)))
    assert_allclose(frames.pixels, (SCAN + 200) / 600, atol=1e-6)


def test_faulty_volumes_are_refused_whichever_frames_are_sampled(read_frames, make_dicom):
    dataset = pydicom.dcmread(make_dicom(SCAN))
    dataset.compress(uid.RLELossless)
    dataset.save_as(packed := io.BytesIO())
    for source, cause in [
        (nifti(SCAN.T)[:-10], "truncated"),
        (make_dicom(SCAN).read_bytes()[:-10], "truncated"),
        (packed.getvalue()[:-400], "truncated"),
        (make_dicom(SCAN, NumberOfFrames=4), "describes 4 of the 6 frames"),
        (nifti(np.stack([SCAN] * 2, axis=3))[:400], "truncated"),
        (np.full((5, 8, 8), np.nan), "NaN"),
        (np.zeros((0, 8, 8)), "no frames"),
        (np.zeros((5, 8, 8, 2)), "shape"),
    ]:
        with pytest.raises(UnreadableImageError, match=cause):
            read_frames(source, 1)


def test_the_limits_are_read_from_the_header(read_frames, make_dicom):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    for source in (
        make_dicom(SCAN, NumberOfFrames=formats.MAX_FRAMES + 1),
        header.binaryblock + bytes(4),
    ):
        with pytest.raises(UnreadableImageError, match="over the limit"):
            read_frames(source, 1)


def test_read_image_takes_no_volume():
    with pytest.raises(UnreadableImageError, match="a volume"):
        read_image(nifti(SCAN))


def test_a_tag_is_read_as_text(make_dicom):
    path = make_dicom(SCAN, SeriesNumber=0, ImageType=["A", "B"], PatientID="")
    names = ["SeriesNumber", "ImageType", "PatientID", "StudyID"]
    assert [dicom_tag(path, name) for name in names] == ["0", "A\\B", None, None]
    assert dicom_tag(nifti(SCAN), "StudyID") is dicom_tag(SCAN, "StudyID") is None
    with pytest.raises(DubitoError, match="not a DICOM keyword"):
        dicom_tag(path, "series")


@pytest.mark.parametrize("shape", [(10, 8), (10, 8, 1, 6)])
def test_a_single_slice_and_a_cine_are_turned_as_a_volume_is(read_frames, shape):
    upwards = SCAN[: np.prod(shape) // 80, ::-1].T.reshape(shape)
    frames = read_frames(nifti(upwards, np.diag([-1.0, 1, -1, 1])), scale=Scale(window=(0, 800)))
    assert_allclose(frames.pixels, SCAN[: frames.count] / 800 + 0.5, atol=1e-6)


def test_nan_outside_an_organ_is_zero(read_frames, make_dicom):
    zeroed = np.float32(SCAN + 900)
    zeroed[:, :2] = 0
    masked = np.where(zeroed, zeroed, np.nan)
    floats = pydicom.dcmread(make_dicom(SCAN))
    del floats.PixelData, floats.BitsStored, floats.HighBit, floats.PixelRepresentation
    floats.BitsAllocated, floats.FloatPixelData = 32, masked.tobytes()
    floats.save_as(dicom := io.BytesIO())
    for source in (nifti(masked.T), masked, dicom.getvalue()):
        assert_allclose(read_frames(source).pixels, zeroed / zeroed.max(), atol=1e-6)


@pytest.mark.parametrize(("centre", "width"), [(0.0015, 0.003), (0.5, 1)])
def test_a_window_on_fractions_is_shown_as_stated(make_dicom, centre, width):
    stored = np.arange(0, 1000, 10, np.uint16).reshape(10, 10)
    window = {"WindowCenter": centre, "WindowWidth": width, "RescaleSlope": width / 1000}
    assert_allclose(read_image(make_dicom(stored, **window))[..., 0], stored / 1000, atol=1e-6)


@pytest.mark.parametrize("name", ["a.hdr", "a.hdr.gz", "a.mhd", "a.nhdr"])
def test_a_header_stands_for_the_pixels_beside_it(read_frames, tmp_path, name):
    if "hdr" in name.split("."):
        nibabel.Nifti1Pair(SCAN.T, LPS).to_filename(tmp_path / name)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(SCAN), tmp_path / name)
    images, (pixels,) = list_images(tmp_path)
    assert images == [name]
    assert_allclose(read_frames(tmp_path / name).pixels, STRETCHED, atol=1e-6)
    (tmp_path / pixels).unlink()
    for source in (tmp_path / name, (tmp_path / name).read_bytes()):
        with pytest.raises(UnreadableImageError, match="not beside it"):
            read_frames(source)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_a_header_cannot_read_a_file_in_another_folder(read_frames, tmp_path, suffix):
    sitk.WriteImage(sitk.GetImageFromArray(SCAN), header := tmp_path / f"a{suffix}")
    (moved := tmp_path / "upload" / header.name).parent.mkdir()
    for elsewhere in ("../a.raw", str(tmp_path / "a.raw")):
        moved.write_text(header.read_text().replace("a.raw", elsewhere))
        with pytest.raises(UnreadableImageError, match="not beside it"):
            read_frames(moved)


@pytest.mark.parametrize("suffix", [".mha", ".nrrd"])
def test_nrrd_and_metaimage_are_read_from_bytes_unless_cut_or_too_large(
    read_frames, tmp_path, suffix
):
    sitk.WriteImage(sitk.GetImageFromArray(SCAN), path := tmp_path / f"a{suffix}")
    content = path.read_bytes()
    assert_allclose(read_frames(content).pixels, STRETCHED, atol=1e-6)
    with pytest.raises(UnreadableImageError, match="truncated"):
        read_frames(content[:-10], 1)
    with pytest.raises(UnreadableImageError, match="over the limit"):
        read_frames(content.replace(b"10 8 6", b"1000 1000 600"), 1)


@pytest.mark.parametrize("spacing", [(1, 1, -4, 1), (4, 1, 1, 1)])
def test_a_large_volume_is_held_a_few_frames_at_a_time(read_frames, monkeypatch, spacing):
    values = np.random.default_rng(0).integers(0, 256, (96, 96, 96), np.uint8)
    content = nifti(values, LPS * spacing)
    expected = read_frames(content, 96, size=4).pixels
    monkeypatch.setattr(geometry, "_HELD_PIXELS", 4 * 96 * 96)
    tracemalloc.start()
    found = read_frames(content, 96, size=4).pixels
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(found, expected)
    assert peak < values.nbytes / 2
