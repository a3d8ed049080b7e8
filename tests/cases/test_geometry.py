"""One synthetic scan and its mask, written in every format by other libraries than the reader."""

import itertools

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import dubito
from dubito.readers.images import as_input
from dubito.readers.parts import Gathered, Reader
from dubito.readers.regions import Box, Marked, NoRegionError
from dubito.readers.several import PartsReader
from dubito.readers.sources import NotACaseError
from dubito.readers.volumes.windows import shared_window

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LPS = np.diag([-1.0, -1, 1, 1])
AXES = [
    "".join(order)
    for sides in itertools.product("LR", "PA", "SI")
    for order in itertools.permutations(sides)
]
FORMATS = ["nii.gz", "nrrd", "mha", "hdr", "series", "enhanced"]
# Each plane's spacing, and how a viewer shows an array whose axes run left, back and up.
PLANES = [
    ((0.8, 0.8, 0.9), lambda x: x.T),
    ((0.7, 0.7, 3), lambda x: x.T),
    ((0.7, 3, 0.7), lambda x: x.transpose(1, 2, 0)[:, ::-1]),
    ((3, 0.7, 0.7), lambda x: x.transpose(0, 2, 1)[::-1, ::-1]),
]


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return [dataset]


def stored_as(image, axes):
    return image.as_reoriented(ornt_transform(io_orientation(image.affine), axcodes2ornt(axes)))


def rounded(values):
    return np.round(values, 5).tolist()


@pytest.fixture
def write(tmp_path, make_dicom):
    """Returns the files. DICOM's slices are stored and numbered in a random order."""
    numbers = itertools.count()

    def write(image, form, **attributes):
        name = str(next(numbers))
        path = tmp_path / f"{name}.{form}"
        if form in ("nii.gz", "hdr"):
            nibabel.save(image, path)
            return [path]
        values, affine = np.asarray(image.dataobj).T, LPS @ image.affine
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        cosines = affine[:3, :3] / spacing
        if form in ("nrrd", "mha"):
            itk = sitk.GetImageFromArray(values)
            itk.SetSpacing(spacing.tolist())
            itk.SetDirection(cosines.ravel().tolist())
            itk.SetOrigin(affine[:3, 3].tolist())
            sitk.WriteImage(itk, path)
            return [path]
        order = np.random.default_rng(int(name)).permutation(len(values))
        positions = [rounded((affine @ [0, 0, k, 1])[:3]) for k in order]
        plane = {"ImageOrientationPatient": rounded(cosines.T[:2].ravel())}
        sizes = {"PixelSpacing": rounded(spacing[1::-1]), "SliceThickness": rounded(spacing[2])}
        attributes |= {"SeriesInstanceUID": f"1.{name}", "SOPClassUID": pydicom.uid.CTImageStorage}
        if form == "series":
            each = [
                {"InstanceNumber": n, "ImagePositionPatient": x} for n, x in enumerate(positions)
            ]
            return [
                make_dicom(
                    values[k].copy(), name=f"{name}/{k}", **own, **plane, **sizes, **attributes
                )
                for k, own in zip(order, each, strict=True)
            ]
        attributes["SharedFunctionalGroupsSequence"] = item(
            PlaneOrientationSequence=item(**plane), PixelMeasuresSequence=item(**sizes)
        )
        attributes["PerFrameFunctionalGroupsSequence"] = [
            item(PlanePositionSequence=item(ImagePositionPatient=x))[0] for x in positions
        ]
        return [make_dicom(values[order], name=name, **attributes)]

    return write


def phantom(seed, spacing=(1, 1, 3), tilt=0):
    """A scan, its mask, and the slices of the lesion, which is a cube."""
    random = np.random.default_rng(seed)
    values = random.integers(0, 1000, random.integers(11, 15, 3)).astype(np.int16)
    lesion = tuple(slice(start, start + 8) for start in random.integers(0, 4, 3))
    labels = np.zeros(values.shape, np.uint8)
    labels[lesion] = random.choice([1, 10, 200], (8, 1, 1))
    turn = Rotation.from_euler("xyz", random.uniform(-tilt, tilt, 3), degrees=True).as_matrix()
    affine = LPS @ nibabel.affines.from_matvec(turn * spacing, random.uniform(-99, 99, 3))
    return nibabel.Nifti1Image(values, affine), nibabel.Nifti1Image(labels, affine), lesion


def frames(files, masks=(), boxes=None, window="stated"):
    """`boxes` has those of each file."""
    marked = [Marked(x, boxes[i] if boxes else (), tuple(masks)) for i, x in enumerate(files)]
    reader = PartsReader(window=window, margin=0 if masks or boxes else None)
    with reader.open(Gathered(tuple(map(str, files)), tuple(marked))) as parts:
        images = list(parts.images())
        assert_allclose(parts.everything(4), [as_input(image, 4) for image in images])
        return np.array(images)


def shown(scan, part=..., view=np.transpose):
    values = np.asarray(scan.dataobj)
    return view((values[part] - values.min()) / np.ptp(values))


def finer(mask, factor):
    values = np.kron(mask.dataobj, np.ones((factor,) * 3, np.uint8))
    inset = nibabel.affines.from_matvec(np.eye(3) / factor, [0.5 / factor - 0.5] * 3)
    return nibabel.Nifti1Image(values, mask.affine @ inset)


@pytest.mark.parametrize("seed", range(8))
def test_a_scan_and_its_mask_give_the_same_crops_however_they_are_stored(write, seed):
    random, (spacing, view) = np.random.default_rng(seed), PLANES[seed % 4]
    scan, mask, lesion = phantom(seed, spacing, tilt=12)
    for form in FORMATS:
        files = write(stored_as(scan, random.choice(AXES)), form)
        assert_allclose(frames(files), shown(scan, view=view), atol=1e-6)
        cut = mask.slicer[tuple(slice(random.integers(x.start + 1), x.stop) for x in lesion)]
        other = stored_as(finer(cut, random.integers(1, 4)), random.choice(AXES))
        masks = write(other, random.choice([x for x in FORMATS if x != "series"]))
        assert_allclose(frames(files, masks), shown(scan, lesion, view), atol=1e-6)


@pytest.mark.parametrize(("trained_on", "modality"), [("nrrd", "MR"), ("enhanced", "CT")])
def test_a_model_trained_on_one_format_gives_the_others_the_same_probabilities(
    write, tiny_vit, tmp_path, trained_on, modality
):
    def rows(seed, form, axes):
        scan, mask, _ = phantom(seed, PLANES[seed % 4][0], tilt=12)
        (outline,) = write(stored_as(mask, AXES[seed]), "nii.gz")
        window = {"WindowCenter": 400 + seed, "WindowWidth": 500, "Modality": modality}
        files = write(stored_as(scan, axes), form, **window)
        return [(str(x), str(files[0]), "ab"[seed % 2], outline.name) for x in files]

    def table(scans):
        return pd.DataFrame(itertools.chain(*scans), columns=["image", "scan", "label", "outline"])

    config = {"table": {"case_column": "scan", "region_column": "outline"}}
    labels = table(rows(seed, trained_on, "LPS") for seed in range(24))
    model = dubito.train(tmp_path, labels=labels, encoder=tiny_vit, method="softmax", config=config)
    model.save(tmp_path / "model")
    model, random = dubito.load(tmp_path / "model"), np.random.default_rng(0)
    assert (model.settings.parts.window == "range") == (modality == "MR")
    new = table(rows(seed, form, random.choice(AXES)) for seed in (40, 43) for form in FORMATS)
    new.to_csv(tmp_path / "new.csv", index=False)
    answers = model.predict([tmp_path / x for x in new.image], metadata=tmp_path / "new.csv").rows()
    first, second = np.reshape([row["p_a"] for row in answers], (2, -1))
    assert max(np.ptp(first), np.ptp(second)) < 1e-5 < abs(first[0] - second[0])


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_every_format_is_read_with_one_window_whichever_was_trained_on(write, modality):
    scan = phantom(7)[0]
    values = np.asarray(scan.dataobj)
    values[0] = -2000

    def written(form, centre, width):
        stated = {"WindowCenter": centre, "WindowWidth": width, "Modality": modality}
        return write(scan, form, **stated, PixelPaddingValue=-2000)

    scans = [written(form, 400.5, 301) for form in FORMATS] + [written("series", 700.5, 201)]
    ends = (250, 550), (250, 800), (-2000, values.max())
    trainings = scans[4], scans[4] + scans[6], scans[0] + scans[5]
    for training, (low, high) in zip(trainings, ends, strict=True):
        low, high = (low, high) if modality == "CT" else ends[-1]
        expected, window = ((values.T - low) / (high - low)).clip(0, 1), shared_window(training)
        for new in scans:
            assert_allclose(frames(new, window=window), expected, atol=1e-6)
    assert_allclose(frames(scans[4]), ((values.T - 250) / 300).clip(0, 1), atol=1e-6)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_dicom_segmentation_is_a_mask(write, tmp_path, kind):
    import highdicom as hd
    from pydicom.sr.codedict import codes

    scan, mask, lesion = phantom(0, tilt=12)
    unknown = ["PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"]
    known = {"StudyInstanceUID": "1.9", "FrameOfReferenceUID": "1.8", "Modality": "CT"}
    known |= dict.fromkeys([*unknown, "StudyID", "StudyDate", "StudyTime"], "")
    files = sorted(write(stored_as(scan, "RAS"), "series", **known), key=lambda x: int(x.name))
    labels = np.digitize(np.asarray(stored_as(mask, "RAS").dataobj).T, [1, 2]).astype(np.uint8)
    segments = [
        hd.seg.SegmentDescription(n, "lesion", codes.SCT.Tissue, codes.SCT.Mass, "MANUAL")
        for n in (1, 2)
    ]
    sources = list(map(pydicom.dcmread, files))
    seg = hd.seg.Segmentation(sources, labels, kind, segments, "1.7", 1, "1.6", 1, *"abcd")
    seg.save_as(path := tmp_path / "seg.dcm")
    for scans in (files, write(scan, "nrrd")):
        assert_allclose(frames(scans, [path]), shown(scan, lesion), atol=1e-6)
    with pytest.raises(NotACaseError, match="segmentation"):
        PartsReader().sample(path, training=True)
    with pytest.raises(NoRegionError, match="another scan"):
        frames(write(scan, "series", FrameOfReferenceUID="1.5"), [path])


def test_a_mask_finds_its_slices_past_a_missing_one_and_on_a_lone_one(write):
    scan, mask, lesion = phantom(1)
    files, masks = sorted(write(scan, "series"), key=lambda x: int(x.name)), write(mask, "nrrd")
    gone = lesion[2].start + 2
    lone = files.pop(gone)
    assert_allclose(frames(files, masks), np.delete(shown(scan, lesion), 2, 0), atol=0.01)
    crop = Reader(margin=0).picture(Marked(lone, masks=tuple(masks)), 8)
    assert_allclose(crop, shown(scan, lesion)[2], atol=0.03)


def test_a_lesion_between_the_centres_of_two_slices_is_not_lost(write):
    scan, mask, _ = phantom(2)
    speck = finer(mask, 3)
    speck.dataobj[:] = 0
    speck.dataobj[12:18, 12:18, 17] = 1  # the top third of the sixth slice
    found = frames(write(scan, "nii.gz"), write(speck, "nii.gz"))
    assert_allclose(found, shown(scan, np.s_[1:9, 1:9, 5:6]), atol=1e-6)


def test_a_mask_may_be_one_hot_or_a_series_of_files(write):
    scan, mask, lesion = phantom(8, tilt=12)
    labels = np.asarray(mask.dataobj)
    channels = np.stack([labels == label for label in (0, 1, 10, 200)], -1).astype(np.uint8)
    one_hot = [nibabel.Nifti1Image(x, mask.affine) for x in (channels, channels[..., 1:])]
    for masks in (*(write(x, "nii.gz") for x in one_hot), write(mask, "series")):
        assert_allclose(frames(write(scan, "nrrd"), masks), shown(scan, lesion), atol=1e-6)


def test_a_mask_with_no_position_goes_voxel_with_voxel(write):
    scan, mask, lesion = phantom(3)
    bare = nibabel.Nifti1Image(np.asarray(stored_as(mask, "ASR").dataobj), None)
    found = frames(write(stored_as(scan, "ASR"), "nii.gz"), write(bare, "nii.gz"))
    assert_allclose(found, shown(scan, lesion), atol=1e-6)


def test_a_mask_that_cannot_be_placed_says_why(write):
    scan, mask, _ = phantom(4)
    labels, away = np.asarray(mask.dataobj), mask.affine.copy()
    away[0, 3] += 500
    for values, affine, cause in [
        (labels, away, r"does not overlap.* (49|50)\d mm"),
        (labels[1:], None, "has the shape"),
        (labels, np.eye(4), "identity"),
        (labels * 0, mask.affine, "is empty"),
    ]:
        with pytest.raises(NoRegionError, match=cause):
            frames(write(scan, "series"), write(nibabel.Nifti1Image(values, affine), "nii.gz"))


@pytest.mark.parametrize("axes", ["LPS", "RAS", "PRI"])
def test_boxes_on_some_slices_are_in_the_pixels_of_their_files(write, axes):
    scan, mask, lesion = phantom(5)
    files, boxes = sorted(write(stored_as(scan, axes), "series"), key=lambda x: int(x.name)), []
    for index, plane in enumerate(np.asarray(stored_as(mask, axes).dataobj).T):
        top, left = np.argwhere(plane).min(0, initial=99) + 4 * (index % 2)  # each has a quarter
        boxes.append((Box(left, top, left + 4, top + 4),) if plane.any() else ())
    assert_allclose(frames(files, boxes=boxes), shown(scan, lesion), atol=1e-6)


def test_thin_sagittal_slices_with_boxes_stay_in_the_plane_where_those_were_drawn(write):
    scan, _, _ = phantom(6, (1, 1, 1))
    files = write(stored_as(scan, "PIR"), "series")
    found = frames(files, boxes=[(Box(1, 2, 9, 10),)] * len(files))
    assert_allclose(found, shown(scan, view=PLANES[3][1])[:, 2:10, 1:9], atol=1e-6)
