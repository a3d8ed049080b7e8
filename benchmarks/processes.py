"""Timing whole processes, each with a cold feature cache."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # peak resident memory
    cpu_seconds: float  # user and system, which other work on the machine changes far less


def cost_of(*arguments: object) -> Cost:
    """Run Python with these arguments."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"DUBITO_CACHE": cache, "DUBITO_QUIET": "1"}
        command = [sys.executable, *map(str, arguments)]
        start = time.perf_counter()
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return Cost(seconds, gigabytes, usage.ru_utime + usage.ru_stime)


def link_sample(class_folders: Path, count: int, destination: Path) -> Path:
    """Class folders of links to `count` of the images, evenly spaced."""
    paths = sorted(class_folders.resolve().glob("*/*"))
    for path in (paths[number * len(paths) // count] for number in range(count)):
        (destination / path.parent.name).mkdir(parents=True, exist_ok=True)
        (destination / path.parent.name / path.name).symlink_to(path)
    return destination
