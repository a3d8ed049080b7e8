"""How often a wrong header is noticed in uncompressed pixels, and how often a right one is refused.

    python benchmarks/dicom_headers.py FOLDER...

Takes 100 images from each folder, crops them to 3:4, and wraps each in a right header and in wrong
ones.
"""

import io
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from scipy.stats import binomtest

from dubito.readers.files import find_inputs
from dubito.readers.images import decode
from dubito.support.errors import UnreadableImageError

PER_FOLDER = 100


def refused(pixels: np.ndarray, **attributes: object) -> bool:
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, "RGB" if pixels.ndim == 3 else "MONOCHROME2", 8)
    dataset.update({"BurnedInAnnotation": "YES"} | attributes)  # which invites the test for text
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    try:
        decode(file.getvalue())
    except UnreadableImageError:
        return True
    return False


def trials(path: Path) -> dict[str, bool]:
    image = Image.open(path).convert("RGB")
    side = min(image.size)
    image = image.crop((0, 0, side, side * 3 // 4))
    colour, grey = np.asarray(image), np.asarray(image.convert("L"))
    planes = np.moveaxis(colour, 2, 0).tobytes()
    return {
        "right header": refused(grey)
        or refused(colour)
        or refused(colour, PixelData=planes, PlanarConfiguration=1),
        "rows and columns swapped": refused(grey, Rows=image.width, Columns=image.height),
        "colour pixels said to be planes": refused(colour, PlanarConfiguration=1),
        "planes said to be colour pixels": refused(colour, PixelData=planes),
    }


def main() -> None:
    results = defaultdict(list)
    for folder in sys.argv[1:]:
        paths = find_inputs([folder])
        for index in np.random.default_rng(0).permutation(len(paths))[:PER_FOLDER]:
            for name, result in trials(paths[index]).items():
                results[name].append(result)
    for name, outcomes in results.items():
        low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci()
        print(f"{name}: refused {sum(outcomes)} of {len(outcomes)} ({low:.1%} to {high:.1%})")


if __name__ == "__main__":
    main()
