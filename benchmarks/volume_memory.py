"""Peak memory and CPU time to read a case, from a source and from one ten times as long.

    python benchmarks/volume_memory.py

The sources are synthetic, at 256 x 256 pixels. Each is read in a fresh process. Also times the
refusal of input just past each limit. Linux only, for its figure of peak memory.
"""

import gzip
import io
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import av
import nibabel
import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate

from dubito.readers.formats import MAX_FRAMES
from dubito.readers.parts import Gathered
from dubito.readers.regions import Marked
from dubito.readers.several import PartsReader
from dubito.readers.volumes.geometry import simple_itk
from dubito.support.errors import UnreadableImageError

LENGTHS = (200, 2000)
SIDE = 256


def pictures(count: int, side: int = SIDE) -> Iterator[np.ndarray]:
    texture = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)
    picture = np.asarray(Image.fromarray(texture).resize((side, side)))
    return (np.roll(picture, index, axis=1) for index in range(count))


def write_clip(suffix: str, codec: str, path: Path, count: int, side: int = SIDE) -> Path:
    with av.open(path := path.with_suffix(suffix), "w") as clip:
        video = clip.add_stream(codec, 30, {"preset": "ultrafast"}, width=side, height=side)
        for picture in pictures(count, side):
            clip.mux(video.encode(av.VideoFrame.from_ndarray(picture, "gray")))
        clip.mux(video.encode())
    return path


def dicom_of(stored: np.ndarray) -> pydicom.Dataset:
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.set_pixel_data(stored, "MONOCHROME2", 8 * stored.itemsize)
    return dataset


def write_dicom(path: Path, count: int, side: int = SIDE) -> Path:
    dataset = dicom_of(np.stack(list(pictures(count, side))).astype(np.int16))
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_jpeg_dicom(path: Path, count: int) -> Path:
    streams = []
    for picture in pictures(count):
        Image.fromarray(picture).save(stream := io.BytesIO(), "JPEG")
        streams.append(stream.getvalue())
    dataset = dicom_of(picture)
    dataset.NumberOfFrames, dataset.PixelData = count, encapsulate(streams)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(path: Path, count: int) -> Gathered:
    path.mkdir()
    for index, picture in enumerate(pictures(count)):
        dataset = dicom_of(picture.astype(np.int16))
        dataset.SeriesInstanceUID = "1.2"
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.ImagePositionPatient = [0, 0, index]
        dataset.save_as(path / str(index), enforce_file_format=True)
    files = tuple(path.iterdir())
    return Gathered(tuple(map(str, files)), files)


def write_nifti(path: Path, count: int, side: int = SIDE, spacing: tuple = (1, 1, 1, 1)) -> Path:
    values = np.stack(list(pictures(count, side))).astype(np.int16).T
    nibabel.Nifti1Image(values, np.diag(spacing)).to_filename(path := path.with_suffix(".nii.gz"))
    return path


def write_times(path: Path, count: int) -> Path:
    values = np.stack(list(pictures(count))).astype(np.int16).reshape(-1, 20, SIDE, SIDE).T
    nibabel.Nifti1Image(values, np.eye(4)).to_filename(path := path.with_suffix(".nii.gz"))
    return path


def write_itk(suffix: str, path: Path, count: int) -> Path:
    image = simple_itk().GetImageFromArray(np.stack(list(pictures(count))).astype(np.int16))
    simple_itk().WriteImage(image, path := path.with_suffix(suffix), True)
    return path


def write_masked(path: Path, count: int) -> Marked:
    """The mask fills a quarter of every slice."""
    labels = np.zeros((SIDE, SIDE, count), np.uint8)
    labels[: SIDE // 2, : SIDE // 2] = 1
    nibabel.Nifti1Image(labels, np.eye(4)).to_filename(mask := path.with_name("mask.nii.gz"))
    return Marked(write_nifti(path, count), masks=(mask,))


def write_largest(path: Path, direction: int) -> Path:
    """Nearly the most voxels, in the largest frames, which are nearly all zeros."""
    header = nibabel.Nifti1Image(np.zeros((1, 1, 1), np.int8), np.diag([1, 1, direction, 1])).header
    header.set_data_shape((8000, 8000, 31))
    header.set_data_offset(352)
    with gzip.open(path := path.with_suffix(".nii.gz"), "wb") as file:
        file.write(header.binaryblock + bytes(4))
        for _ in range(31):
            file.write(b"\x07" + bytes(8000 * 8000 - 1))
    return path


WRITERS: dict[str, Callable] = {
    "MP4, H.264": partial(write_clip, ".mp4", "h264"),
    "AVI, MPEG-4": partial(write_clip, ".avi", "mpeg4"),
    "DICOM, uncompressed": write_dicom,
    "DICOM, JPEG": write_jpeg_dicom,
    "DICOM series": write_series,
    "NIfTI, gzip": write_nifti,
    "NIfTI, gzip, cut across its planes": partial(write_nifti, spacing=(4, 1, 1, 1)),
    "NIfTI, gzip, volumes of 20 slices": write_times,
    "NIfTI, gzip, with a mask": write_masked,
    "NRRD, gzip": partial(write_itk, ".nrrd"),
    "MetaImage, zlib": partial(write_itk, ".mha"),
}


def measure(source: Path | Gathered | Marked) -> str:
    start = time.process_time()
    parts = len(PartsReader(margin=0.25 if isinstance(source, Marked) else None).load(source, 224))
    seconds = time.process_time() - start
    # Unlike getrusage, this leaves out the peak of the parent, which wrote the source.
    kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return f"{parts} parts, {kilobytes / 1000:.0f} MB, {seconds:.2f} s"


def time_refusal(source: Path) -> str:
    start = time.process_time()
    try:
        PartsReader().load(source, 224)
    except UnreadableImageError as error:
        return f"{time.process_time() - start:.3f} s, {error.cause}"
    return "NOT REFUSED"


def main() -> None:
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    for name, write in WRITERS.items():
        for count in LENGTHS:
            with tempfile.TemporaryDirectory() as folder:
                source = write(Path(folder, "source"), count)
                print(f"{name}, {count:,} frames: {fresh.submit(measure, source).result()}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "source")
        for direction in (1, -1):
            found = fresh.submit(measure, write_largest(path, direction)).result()
            print(f"NIfTI at the limits, slices stored in the direction {direction}: {found}")
        for name in ("MP4, H.264", "DICOM, uncompressed", "NIfTI, gzip"):
            time_refusal(WRITERS[name](path, 2, 16))  # so that importing is not timed
            print(f"{name}, too long: {time_refusal(WRITERS[name](path, MAX_FRAMES + 1, 16))}")


if __name__ == "__main__":
    main()
