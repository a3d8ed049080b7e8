"""What a scanner puts into a series or a study, beside one stack of slices."""

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from pydicom import uid

from dubito.data.cases import Case
from dubito.data.gathering import gather
from dubito.data.inspection import inspect_data
from dubito.data.tables.options import TableOptions
from dubito.readers.parts import Gathered
from dubito.readers.regions import Box, Marked
from dubito.readers.several import MOST_PARTS, PartsReader
from dubito.readers.sources import NotACaseError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RANDOM = np.random.default_rng(0)
ECHOES = np.uint16([RANDOM.integers(0, 9 * top, (5, 8, 8)) for top in (400, 40)])
STRETCHED = [(echo - echo.min()) / np.ptp(echo) for echo in ECHOES]
SAGITTAL = [0, 1, 0, 0, 0, -1]


@pytest.fixture
def write(make_dicom):
    def write(name, pixels, depth=0, **attributes):
        usual = {"SOPClassUID": uid.MRImageStorage, "Modality": "MR", "StudyInstanceUID": "1.1"}
        usual |= {"SeriesInstanceUID": "1.2", "PixelSpacing": [1, 1]}
        usual |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        usual |= {"ImagePositionPatient": [0, 0, 3 * depth]}
        return make_dicom(pixels, name=f"a/{name}.dcm", **usual | attributes)

    return write


def case_of(sources):
    return Gathered(tuple(map(str, range(len(sources)))), tuple(sources))


def images(source, **options):
    with PartsReader(**options).open(source) as parts:
        return np.array(list(parts.images()))


@pytest.mark.parametrize(
    "tag", ["EchoNumbers", "EchoTime", "DiffusionBValue", "TriggerTime", "InstanceNumber"]
)
def test_each_echo_or_phase_is_sampled_alone_and_on_its_own_scale(write, tag):
    files = [
        write(f"{depth}-{echo}", ECHOES[echo, depth], depth, **{tag: echo + 1})
        for depth in range(5)
        for echo in RANDOM.permutation(2)
    ]
    expected = [echo[depth] for echo in STRETCHED for depth in (1, 3)]
    assert_allclose(images(case_of(files), limit=2), expected, atol=1e-6)
    with PartsReader(2).open(case_of(files)) as parts:
        places = parts.places(range(4))
    assert [files[int(x)].stem for x in places["path"]] == ["1-0", "3-0", "1-1", "3-1"]
    assert (places["frame"], places["volume"]) == ([2, 4, 2, 4], [1, 1, 2, 2])


def test_a_box_on_one_echo_holds_for_the_other(write):
    files = [
        Marked(
            write(f"{depth}-{echo}", ECHOES[echo, depth], depth, EchoNumbers=echo + 1),
            (Box(0, 0, 8, 8),) if (depth, echo) == (3, 0) else (),
        )
        for depth, echo in np.ndindex(5, 2)
    ]
    assert_allclose(images(case_of(files), margin=0), [x[3] for x in STRETCHED], atol=1e-6)


def test_one_position_over_time_is_a_clip_and_a_drifting_echo_time_is_no_echo(write):
    cine = [write(k, x, TriggerTime=40 * k, InstanceNumber=k) for k, x in enumerate(ECHOES[0])]
    assert_allclose(images(case_of(cine[::-1])), STRETCHED[0], atol=1e-6)
    scan = [write(k, x, k, EchoTime=90 + k) for k, x in enumerate(ECHOES[0])]
    assert_allclose(images(case_of(scan)), STRETCHED[0], atol=1e-6)


def test_each_volume_of_a_four_dimensional_file_is_a_part(tmp_path):
    nibabel.Nifti1Image(ECHOES.T, np.diag([-1, -1, 3, 1])).to_filename(tmp_path / "a.nii.gz")
    sitk.WriteImage(sitk.GetImageFromArray(ECHOES, isVector=False), tmp_path / "a.mha")
    sitk.WriteImage(sitk.GetImageFromArray(np.moveaxis(ECHOES, 0, 3)), tmp_path / "a.nrrd")
    for path in tmp_path.iterdir():
        assert_allclose(images(path), np.concatenate(STRETCHED), atol=1e-6)


def test_many_volumes_share_the_parts_of_a_case():
    values = np.zeros((4, 4, 10, 100), np.uint8) + np.arange(100, dtype=np.uint8)
    found = images(nibabel.Nifti1Image(values, np.eye(4)).to_bytes())
    assert np.bincount(found[:, 0, 0]).tolist() == [MOST_PARTS // 100] * 100


def test_a_mosaic_is_its_slices_where_they_lie(write):
    tiles = np.concatenate([ECHOES[0], np.zeros((4, 8, 8), np.uint16)])
    sheet = tiles.reshape(3, 3, 8, 8).swapaxes(1, 2).reshape(24, 24)
    path = write("mosaic", sheet, ImageType=["ORIGINAL", "MOSAIC"], SpacingBetweenSlices=3)
    dataset = pydicom.dcmread(path)
    dataset.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 5)
    dataset.save_as(path)
    assert_allclose(images(path), STRETCHED[0], atol=1e-6)
    affine = nibabel.affines.from_matvec(np.diag([-1, -1, 3]), [-8, -8, 6])
    mask = nibabel.Nifti1Image(np.ones((8, 8, 1), np.uint8), affine).to_bytes()
    assert_allclose(images(Marked(path, masks=(mask,)), margin=0), STRETCHED[0][2:3], atol=1e-6)


def test_what_is_no_slice_is_listed_and_never_costs_the_study(write, tmp_path):
    files = [write(k, x, k, InstanceNumber=k) for k, x in enumerate(ECHOES[0])]
    (tmp_path / "a/copy.dcm").write_bytes(files[2].read_bytes())
    other = ECHOES[1, 0]
    write("again", ECHOES[0, 3], 3, InstanceNumber=9)
    write("stray", other, ImageOrientationPatient=SAGITTAL, InstanceNumber=3)
    write("smaller", other[:4], 9)
    write("scout", other, SeriesInstanceUID="1.3", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write("titled", other, SeriesInstanceUID="1.4", SeriesDescription="AAHead_Scout")
    page = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesDescription": "Dose Report"}
    write("page", other, SeriesInstanceUID="1.5", **page)
    classes = {
        "report": uid.XRayRadiationDoseSRStorage,
        "private": "1.3.46.670589.11.0.0.12.2",
        "spectrum": uid.MRSpectroscopyStorage,
    }
    for name, kind in classes.items():
        dataset = pydicom.dcmread(path := write(name, other, SeriesInstanceUID="1.6"))
        del dataset.PixelData
        if name != "spectrum":
            del dataset.Rows, dataset.Columns
        dataset.SOPClassUID = kind
        dataset.save_as(path)
    spare = {"copy", "again", "stray", "smaller", "scout", "titled", "page", *classes}

    for column in ("StudyInstanceUID", "SeriesInstanceUID"):
        dataset = inspect_data(tmp_path, table=TableOptions(case_column=column)).dataset
        (case,) = dataset.cases
        assert not dataset.unreadable
        assert {x.path[2:-4] for x in dataset.problems if x.kind == "not-a-case"} == spare
        assert_allclose(images(case.source), STRETCHED[0], atol=1e-6)
    new = [Case(x.name, x, "") for x in (tmp_path / "a").iterdir()]
    (study,) = gather(new, "StudyInstanceUID")
    assert_allclose(images(study.source), STRETCHED[0], atol=1e-6)
    with pytest.raises(NotACaseError, match="scout"):
        images(case_of([tmp_path / "a/scout.dcm"]))


@pytest.mark.parametrize("shape", [(8, 8), (5, 8, 8)])
def test_a_whole_file_that_was_sent_twice_is_read_once(write, shape):
    one, other = RANDOM.integers(0, 256, (2, *shape), np.uint8)
    same = {"SOPInstanceUID": "1.9", "ImagePositionPatient": None}
    files = [write(name, pixels, **same) for name, pixels in enumerate([one, one, other])]
    assert_allclose(images(case_of(files)) * 255, np.reshape([one, other], (-1, 8, 8)), atol=1e-3)


def test_a_series_with_no_region_does_not_cost_the_one_that_has_one(write):
    files = [
        Marked(
            write(f"{depth}-{n}", ECHOES[n, depth], depth, SeriesInstanceUID=f"1.{n}"),
            (Box(0, 0, 8, 8),) if (depth, n) == (3, 1) else (),
        )
        for depth, n in np.ndindex(5, 2)
    ]
    assert_allclose(images(case_of(files), margin=0), [STRETCHED[1][3]], atol=1e-6)


def test_files_that_are_no_stack_are_each_a_part(write):
    radial = [
        write(k, x, ImageOrientationPatient=[round(np.cos(k), 4), round(np.sin(k), 4), 0, 0, 0, -1])
        for k, x in enumerate(ECHOES[0])
    ]
    views = [write(f"v{k}", x, ImagePositionPatient=None) for k, x in enumerate(ECHOES[0])]
    for files in (radial, views):
        with PartsReader(limit=1).open(case_of(files)) as parts:
            assert len(parts) == 5


def test_skipped_frames_are_counted_and_a_region_has_all_of_its_own_read(make_dicom, tmp_path):
    scan = RANDOM.integers(0, 256, (90, 8, 8), np.uint8)
    make_dicom(scan, name="a/long.dcm")
    make_dicom(scan[:32], name="a/short.dcm")
    (problem,) = inspect_data(tmp_path).problems_by_kind()["sampled"]
    assert str(problem).startswith("a/long.dcm: 32 of its 90 frames are read")
    mask = np.zeros_like(scan)
    mask[10:70] = 1
    assert np.array_equal(images(Marked(scan, masks=(mask,)), margin=0), scan[10:70])
    assert len(images(Marked(scan, (Box(0, 0, 8, 8),)), margin=0)) == 32
