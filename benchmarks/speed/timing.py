"""Measuring CPU time, which other work on the machine changes far less than it does the clock."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import psutil

DUBITO = (sys.executable, "-m", "dubito")


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory


def cost_of(*arguments: object) -> Cost:
    """Of one `dubito` command, with a cold feature cache."""
    # A process inherits its parent's peak memory, so a small one has to start it.
    with ProcessPoolExecutor(1, get_context("spawn")) as starter:
        return starter.submit(_cost_of, arguments).result()


def _cost_of(arguments: Sequence[object]) -> Cost:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as log:
        command, environment = [*DUBITO, *map(str, arguments)], os.environ | {"DUBITO_CACHE": cache}
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read()}")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return Cost(usage.ru_utime + usage.ru_stime, gigabytes)


class Job(NamedTuple):
    work: Callable[[], object]
    cases: int = 1
    server: psutil.Process | None = None  # whose time counts, in place of this process's

    def milliseconds(self) -> float:
        """For each case, with the time of the child processes in which some DICOM is decoded."""
        others, start = self._others_seconds(), time.process_time()
        self.work()
        own = 0 if self.server else time.process_time() - start
        return 1000 * (own + self._others_seconds() - others) / self.cases

    def _others_seconds(self) -> float:
        children = (self.server or psutil.Process()).children()
        decoders = [child for child in children if child.cmdline()[-1].endswith("isolated")]
        return sum(sum(x.cpu_times()[:2]) for x in [self.server, *decoders] if x)


def race(jobs: Mapping[Hashable, Job], rounds: int) -> dict[Hashable, np.ndarray]:
    """Each job's milliseconds a case, by round. They take turns, after one round to warm up."""
    times = [[job.milliseconds() for job in jobs.values()] for _ in range(rounds + 1)]
    return dict(zip(jobs, np.transpose(times[1:]), strict=True))
