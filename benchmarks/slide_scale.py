"""Time and peak memory of `dubito predict` on synthetic 50,000-pixel pyramidal slides.

Each is glass with some copies of one image of tissue. The model must be trained without --mpp.
Run: python benchmarks/slide_scale.py MODEL data/her2_cores/2+/0123a214.jpg
"""

import argparse
import io
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tifffile
from PIL import Image

SIDE, BLOCK, LEVELS = 50_000, 256, (1, 4, 16)
SPACING = 3 * BLOCK * max(LEVELS)  # between islands, so that each starts a block at every level
GLASS = (234, 233, 240)


def as_jpeg(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90, subsampling=2)
    return file.getvalue()


def blocks(tissue, islands, shrink):
    """A level's blocks, already compressed, so that the slide is never in memory."""
    island, glass = tissue.reduce(shrink), as_jpeg(Image.new("RGB", (BLOCK, BLOCK), GLASS))
    across, step = math.ceil(SIDE // shrink / BLOCK), SPACING // shrink
    for y in range(0, across * BLOCK, BLOCK):
        for x in range(0, across * BLOCK, BLOCK):
            (row, top), (column, left) = divmod(y, step), divmod(x, step)
            placed = column < 4 and 4 * row + column < islands
            if placed and left < island.width and top < island.height:
                block = Image.new("RGB", (BLOCK, BLOCK), GLASS)
                block.paste(island, (-left, -top))
                yield as_jpeg(block)
            else:
                yield glass


def write_slide(path, tissue, islands):
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for shrink in LEVELS:
            # Written as deflate and relabelled below, since tifffile has no JPEG codec of its own.
            tiff.write(
                blocks(tissue, islands, shrink),
                shape=(SIDE // shrink, SIDE // shrink, 3),
                dtype="uint8",
                tile=(BLOCK, BLOCK),
                compression="zlib",
                photometric="ycbcr",
                subfiletype=int(shrink > 1),
                metadata=None,
            )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            page.tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
            page.tags["YCbCrSubSampling"].overwrite((2, 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("tissue", type=Path)
    parser.add_argument("--islands", type=int, nargs="+", default=[0, 1, 3, 6])
    parser.add_argument("--maps", type=Path, help="keep the maps here")
    arguments = parser.parse_args()
    tissue = Image.open(arguments.tissue).convert("RGB")
    print("islands tiles cpu_seconds peak_GB prediction")
    with tempfile.TemporaryDirectory() as scratch:
        for islands in arguments.islands:
            slide, out = Path(scratch, f"{islands}.tiff"), Path(scratch, "out.json")
            write_slide(slide, tissue, islands)
            command = [sys.executable, "-m", "dubito", "predict", arguments.model, slide]
            process = subprocess.Popen(
                [*command, "--out", out, "--maps", arguments.maps or scratch]
            )
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            (row,) = json.loads(out.read_text())
            seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
            print(islands, row["tiles"], f"{seconds:.1f} {peak:.2f}", row["prediction"], flush=True)


if __name__ == "__main__":
    main()
