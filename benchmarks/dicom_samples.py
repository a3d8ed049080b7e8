"""Read every DICOM sample of pydicom and pydicom-data, and compare each frame with DCMTK's.

    python benchmarks/dicom_samples.py

Needs DCMTK's `dcmj2pnm` on the path. Exits 1 if a picture differs.
"""

import functools
import re
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

import gdcm
import highdicom
import numpy as np
import pydicom
from PIL import Image

from dubito.readers.files import content_kind, natural_key
from dubito.readers.images import read_image
from dubito.readers.intensity import PER_FILE
from dubito.readers.volumes.frames import is_volume, open_volumes
from dubito.readers.volumes.geometry import AS_STORED
from dubito.support.errors import UnreadableImageError

TOLERANCE = 2.01  # in grey levels out of 255: DCMTK truncates to 8 bits, twice for YBR colour
# DCMTK cannot read these encodings of 32-bit pixels, but each picture comes in another too.
TWINS = {
    "SC_rgb_32bit.dcm": "SC_rgb.dcm",
    "SC_rgb_expb_32bit.dcm": "SC_rgb.dcm",
    "rtdose_expb_1frame.dcm": "rtdose_1frame.dcm",
    "SC_rgb_32bit_2frame.dcm": "SC_rgb_2frame.dcm",
    "SC_rgb_expb_32bit_2frame.dcm": "SC_rgb_2frame.dcm",
    "rtdose_expb.dcm": "rtdose.dcm",
    # Nor can it read this one, whose frames are whole but lack the closing delimiter.
    "emri_small_jpeg_2k_lossless_too_short.dcm": "emri_small.dcm",
}


@functools.cache
def samples() -> list[Path]:
    folders = [files("pydicom") / "data", files("data_store") / "data"]
    paths = sorted(path for folder in folders for path in Path(str(folder)).rglob("*"))
    return [p for p in paths if p.is_file() and (p.suffix == ".dcm" or content_kind(p) == "dicom")]


def dcmtk(path: Path, header: pydicom.Dataset) -> np.ndarray | None:
    """Rendered by the file's own lookup table or window, else over the range of all its frames."""
    if header.get("VOILUTSequence"):
        window = ["+Wl", "1"]
    elif header.get("WindowWidth"):
        window = ["+Wi", "1"]
    else:
        window = [] if header.BitsStored == 8 else ["+Wm"]
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "dcmj2pnm",
            "--no-overlays",
            "--all-frames",
            *window,
            path,
            Path(folder, "frame"),
        ]
        if subprocess.run(command, capture_output=True).returncode:
            return None
        frames = sorted(map(str, Path(folder).iterdir()), key=natural_key)
        return np.stack([Image.open(frame).convert("RGB") for frame in frames])


def reference(path: Path) -> tuple[str, np.ndarray | None]:
    """DCMTK's frames. What it cannot decode, it gets from a decoder that Dubito did not use."""
    dataset = pydicom.dcmread(path, force=True)
    if path.name in TWINS:
        twin = next(sample for sample in samples() if sample.name == TWINS[path.name])
        return "DCMTK on a twin file", dcmtk(twin, pydicom.dcmread(twin))
    if "SegmentedRedPaletteColorLookupTableData" in dataset:
        return "GDCM (segmented palette)", gdcm_palette(path, dataset)
    if "FrameVOILUTSequence" in dataset.get("SharedFunctionalGroupsSequence", [[]])[0]:
        options = {"apply_voi_transform": True, "apply_real_world_transform": False}
        frames = highdicom.imread(path).get_frames(**options)
        return "highdicom (window in functional groups)", frames[..., None] * 255
    if (picture := dcmtk(path, dataset)) is not None:
        return "DCMTK", picture
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain.dcm")
        if subprocess.run(["dcmdjpls", path, plain], capture_output=True).returncode == 0:
            return "DCMTK", dcmtk(plain, dataset)
        stored = pydicom.pixels.pixel_array(dataset, decoding_plugin="gdcm")
        copy = pydicom.Dataset({element.tag: element for element in dataset})
        del copy.PixelData
        photometric = "RGB" if dataset.SamplesPerPixel == 3 else dataset.PhotometricInterpretation
        copy.set_pixel_data(stored, photometric, dataset.BitsStored)
        copy.save_as(plain, enforce_file_format=True)
        return "DCMTK after GDCM's decoder", dcmtk(plain, dataset)


def gdcm_palette(path: Path, header: pydicom.Dataset) -> np.ndarray:
    reader, palette = gdcm.ImageReader(), gdcm.ImageApplyLookupTable()
    reader.SetFileName(str(path))
    reader.Read()
    palette.SetInput(reader.GetImage())
    palette.Apply()
    content = palette.GetOutput().GetBuffer().encode("utf-8", "surrogateescape")
    return np.frombuffer(content, np.uint16).reshape(1, header.Rows, header.Columns, 3) / 257


def stored_frames(path: Path) -> list[np.ndarray]:
    """The references do not turn a volume to the standard orientation."""
    with open_volumes(path) as (volume,):
        volume.orientation = AS_STORED
        return list(volume.frames(range(volume.count), PER_FILE))


def verdict(path: Path) -> tuple[str, str]:
    try:
        ours = stored_frames(path) if is_volume(path) else [read_image(path)]
    except UnreadableImageError as error:
        return f"refused: {re.split(r' [(]|[:,;]', error.cause)[0]}", error.cause
    source, theirs = reference(path)
    if theirs is None:
        return "read, with no reference", ""
    pairs = zip(ours, theirs, strict=True)
    largest = max(np.abs(np.atleast_3d(one) * 255 - other).max() for one, other in pairs)
    kind = f"equal to {source}" if largest <= TOLERANCE else "DIFFERENT"
    return kind, f"largest difference {largest:.1f}"


def main() -> int:
    warnings.simplefilter("ignore")
    results = defaultdict(list)
    for path in samples():
        kind, detail = verdict(path)
        results["several frames" if is_volume(path) else "one or none", kind].append(
            f"{path.name}: {detail}"
        )
    for (frames, kind), lines in sorted(results.items()):
        print(f"{len(lines):4} {frames}, {kind}")
        if not kind.startswith(("equal", "refused: DICOM with no pixel")):
            print(*(f"       {line}" for line in lines), sep="\n")
    print(f"{sum(map(len, results.values())):4} in all")
    return int(any(kind == "DIFFERENT" for _, kind in results))


if __name__ == "__main__":
    sys.exit(main())
