"""Send `dubito serve` good and bad uploads from several clients. Check answers and memory.

    python benchmarks/server_load.py MODEL IMAGES

It starts its own server on loopback. Good answers must equal the rows of `dubito predict` for the
folder IMAGES. Exits 1 if an answer is wrong or the server's memory grows.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import psutil

REQUESTS, CLIENTS, BAD_SHARE = 500, 8, 0.2
LIMIT_MB = 2
TOLERANCE = 1e-4  # batches of different sizes round differently
MOST_GROWTH = 0.05  # from the second fifth of the run, once it is warm, to the last
DUBITO = [sys.executable, "-m", "dubito"]


class Job(NamedTuple):
    kind: str
    request: dict[str, Any]
    status: int
    expected: dict[str, Any] | str  # a row, or words of the cause


class Outcome(NamedTuple):
    right: bool
    seconds: float
    megabytes: float


def reference_rows(model: Path, images: Path) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "rows.json")
        subprocess.run([*DUBITO, "predict", model, images, "--out", table], check=True)
        return json.loads(table.read_text())


def make_jobs(rows: list[dict[str, Any]]) -> list[Job]:
    good = []
    for row in rows:
        file = Path(row["path"])
        upload = {"files": {"file": (file.name, file.read_bytes())}}
        good.append(Job("good", upload, 200, row | {"path": file.name}))
    image = Path(rows[0]["path"]).read_bytes()
    foreign = {"files": {"file": image}, "headers": {"Origin": "http://other.example"}}
    bad = [
        Job("empty", {"files": {"file": b""}}, 422, "empty"),
        Job("truncated", {"files": {"file": image[: len(image) // 2]}}, 422, "unreadable"),
        Job("text", {"files": {"file": b"not an image"}}, 422, "unreadable"),
        Job("wrong field", {"files": {"image": image}}, 422, "'file'"),
        Job("too large", {"files": {"file": bytes(LIMIT_MB * 1_500_000)}}, 413, "limit"),
        Job("foreign origin", foreign, 403, "Origin"),
    ]
    draw, bad_count = random.Random(0), round(REQUESTS * BAD_SHARE)
    jobs = draw.choices(good, k=REQUESTS - bad_count) + draw.choices(bad, k=bad_count)
    draw.shuffle(jobs)
    return jobs


def is_right(job: Job, response: httpx2.Response) -> bool:
    if response.status_code != job.status:
        return False
    answer = response.json()
    if isinstance(job.expected, str):
        return job.expected in answer["detail"]
    return answer.keys() == job.expected.keys() and all(
        math.isclose(answer[name], value, abs_tol=TOLERANCE)
        if isinstance(value, float)
        else answer[name] == value
        for name, value in job.expected.items()
    )


@contextmanager
def serving(model: Path) -> Iterator[tuple[httpx2.Client, psutil.Process]]:
    command = [*DUBITO, "serve", model, "--port", "0", "--max-upload", str(LIMIT_MB)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().split()[-1]
            with httpx2.Client(base_url=link, timeout=120, trust_env=False) as client:
                yield client, psutil.Process(server.pid)
        finally:
            server.terminate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, help=f"readable images under {LIMIT_MB} MB each")
    arguments = parser.parse_args()
    jobs = make_jobs(reference_rows(arguments.model, arguments.images))

    with serving(arguments.model) as (client, server), ThreadPoolExecutor(CLIENTS) as pool:

        def ask(job: Job) -> Outcome:
            start = time.perf_counter()
            response = client.post("/predict", **job.request)
            seconds = time.perf_counter() - start
            return Outcome(is_right(job, response), seconds, server.memory_info().rss / 1e6)

        start, idle_cpu = time.perf_counter(), sum(server.cpu_times()[:2])
        outcomes = list(pool.map(ask, jobs))
        elapsed, cpu = time.perf_counter() - start, sum(server.cpu_times()[:2]) - idle_cpu

    results = list(zip(jobs, outcomes, strict=True))
    right = Counter(job.kind for job, outcome in results if outcome.right)
    for kind, count in Counter(job.kind for job in jobs).most_common():
        print(f"{kind:15} {right[kind]:3} of {count:3} right")
    fifth = REQUESTS // 5
    peaks = [max(o.megabytes for o in outcomes[i : i + fifth]) for i in range(0, REQUESTS, fifth)]
    waits = [outcome.seconds for job, outcome in results if job.kind == "good"]
    print("Peak memory in each fifth of the run, MB:", *(f"{peak:.0f}" for peak in peaks))
    print(f"{elapsed:.0f} s in all; median wait for a prediction {statistics.median(waits):.2f} s")
    print(f"Server CPU time: {cpu / len(waits) * 1000:.0f} ms a prediction, refusals included")
    return int(right.total() < REQUESTS or peaks[-1] > peaks[1] * (1 + MOST_GROWTH))


if __name__ == "__main__":
    sys.exit(main())
