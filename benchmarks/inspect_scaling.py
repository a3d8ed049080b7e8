"""How `dubito inspect` grows with the number of files, and how soon oversized input is refused.

    python benchmarks/inspect_scaling.py [SMALL LARGE]

The images are synthetic 28 px noise. All have much the same layout, which is the hard case for the
search for copies. Each run is a fresh process, and includes its start.
"""

import json
import os
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from dubito.data.tables import sheets
from dubito.readers.images import read_image
from dubito.support.errors import DubitoError

INSPECT = "import typer; from dubito.cli.inspect import inspect; typer.run(inspect)"


def write_data(root: Path, count: int) -> None:
    rng, rows = np.random.default_rng(0), ["image,label,patient,site"]
    for index in range(count):
        path = root / f"batch{index // 1000}" / f"{index:06}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (28, 28), np.uint8)).save(path, compress_level=0)
        rows.append(f"{path.stem},class{index // 3 % 4},patient{index // 3},site{index % 5}")
    (root / "labels.csv").write_text("\n".join(rows))


def measure(root: Path, count: int) -> np.ndarray:
    """Seconds on the clock, seconds of CPU, and peak memory in MB."""
    command = [sys.executable, "-c", INSPECT, root, "--labels", root / "labels.csv", "--json"]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        output.seek(0)
        assert status == 0 and len(json.load(output)["cases"]) == count
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return np.array([elapsed, usage.ru_utime + usage.ru_stime, peak])


def time_refusal(what: str, read: Callable[[Path], object], path: Path, content: bytes) -> None:
    path.write_bytes(content)
    start = time.perf_counter()
    try:
        read(path)
    except DubitoError as error:
        assert "over the limit" in str(error), error
        print(f"{what}: refused in {time.perf_counter() - start:.3f} s")
    else:
        sys.exit(f"{what} was not refused")


def blank_png(side: int) -> bytes:
    header = struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(bytes(side * (side + 1)), 1), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def main() -> None:
    counts = [int(argument) for argument in sys.argv[1:]] or [10_000, 100_000]
    results = []
    print(f"{'files':>8} {'clock s':>8} {'CPU s':>8} {'peak MB':>8}")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_data(Path(folder), count)
            results.append(measure(Path(folder), count))
        print(f"{count:8,}", *(f"{value:8.1f}" for value in results[-1]))
    print(f"{'ratio':>8}", *(f"{value:8.1f}" for value in results[-1] / results[0]))

    with tempfile.TemporaryDirectory() as folder:
        path, table = Path(folder, "input"), sheets.read_table
        time_refusal("8,001 x 8,001 pixels", read_image, path, blank_png(8001))
        time_refusal("too many bytes", table, path, b"a" * (sheets.MAX_BYTES + 1))
        time_refusal("too many rows", table, path, b"000001.png,a\n" * (sheets.MAX_ROWS + 2))
        time_refusal("too many cells", table, path, (b"1," * 100 + b"\n") * 201_000)


if __name__ == "__main__":
    main()
