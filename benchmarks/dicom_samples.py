"""Read every DICOM sample of pydicom and pydicom-data, and compare each picture with DCMTK's.

    python benchmarks/dicom_samples.py

Needs DCMTK's `dcmj2pnm` on the path. Exits 1 if a picture differs.
"""

import functools
import io
import re
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

import gdcm
import numpy as np
import pydicom
from PIL import Image

from dubito.readers.files import content_kind
from dubito.readers.images import read_image
from dubito.support.errors import UnreadableImageError

TOLERANCE = 2.01  # in grey levels out of 255: DCMTK truncates to 8 bits, twice for YBR colour
# DCMTK cannot read these encodings of 32-bit pixels, but each picture comes in another too.
TWINS = {
    "SC_rgb_32bit.dcm": "SC_rgb.dcm",
    "SC_rgb_expb_32bit.dcm": "SC_rgb.dcm",
    "rtdose_expb_1frame.dcm": "rtdose_1frame.dcm",
}


@functools.cache
def samples() -> list[Path]:
    folders = [files("pydicom") / "data", files("data_store") / "data"]
    paths = sorted(path for folder in folders for path in Path(str(folder)).rglob("*"))
    return [p for p in paths if p.is_file() and (p.suffix == ".dcm" or content_kind(p) == "dicom")]


def dcmtk(path: Path, header: pydicom.Dataset) -> np.ndarray | None:
    """Rendered by the file's own lookup table or window, else over its full range."""
    if header.get("VOILUTSequence"):
        window = ["+Wl", "1"]
    elif header.get("WindowWidth"):
        window = ["+Wi", "1"]
    else:
        window = [] if header.BitsStored == 8 else ["+Wm"]
    run = subprocess.run(["dcmj2pnm", "--no-overlays", *window, path], capture_output=True)
    if run.returncode:
        return None
    return np.asarray(Image.open(io.BytesIO(run.stdout)).convert("RGB"), float)


def reference(path: Path) -> tuple[str, np.ndarray | None]:
    """DCMTK's picture. What it cannot decode, it gets from a decoder that Dubito did not use."""
    dataset = pydicom.dcmread(path, force=True)
    if path.name in TWINS:
        twin = next(sample for sample in samples() if sample.name == TWINS[path.name])
        return "DCMTK on a twin file", dcmtk(twin, pydicom.dcmread(twin))
    if "SegmentedRedPaletteColorLookupTableData" in dataset:
        return "GDCM (segmented palette)", gdcm_palette(path, dataset)
    if (picture := dcmtk(path, dataset)) is not None:
        return "DCMTK", picture
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain.dcm")
        if subprocess.run(["dcmdjpls", path, plain], capture_output=True).returncode == 0:
            return "DCMTK", dcmtk(plain, dataset)
        stored = pydicom.pixels.pixel_array(dataset, decoding_plugin="gdcm")
        copy = pydicom.Dataset({element.tag: element for element in dataset})
        del copy.PixelData
        photometric = "RGB" if stored.ndim == 3 else dataset.PhotometricInterpretation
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
    return np.frombuffer(content, np.uint16).reshape(header.Rows, header.Columns, 3) / 257


def verdict(path: Path) -> tuple[str, str]:
    try:
        ours = read_image(path) * 255
    except UnreadableImageError as error:
        return f"refused: {re.split(r' [(]|[:,;]', error.cause)[0]}", error.cause
    source, theirs = reference(path)
    if theirs is None:
        return "read, with no reference", ""
    difference = np.abs(ours - theirs)
    detail = f"largest difference {difference.max():.1f}, mean {difference.mean():.2f}"
    return (f"equal to {source}" if difference.max() <= TOLERANCE else "DIFFERENT"), detail


def main() -> int:
    warnings.simplefilter("ignore")
    results = defaultdict(list)
    for path in samples():
        kind, detail = verdict(path)
        results[kind].append(f"{path.name}: {detail}")
    for kind, lines in sorted(results.items()):
        print(f"{len(lines):4} {kind}")
        if not kind.startswith(("equal", "refused: multi-frame", "refused: DICOM with no pixel")):
            print(*(f"       {line}" for line in lines), sep="\n")
    print(f"{sum(map(len, results.values())):4} in all")
    return int("DIFFERENT" in results)


if __name__ == "__main__":
    sys.exit(main())
