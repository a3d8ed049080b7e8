"""What one more case costs once a model is loaded, for each kind of file and each interface."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
import psutil
import pydicom
from PIL import Image
from pynetdicom import AE

import dubito
from benchmarks.figures import header, row, spread
from benchmarks.speed.timing import DUBITO, Job, race
from benchmarks.speed.workbench import Workbench
from dubito.export.exported_model import ExportedModel
from dubito.service.store import Store

_BATCH = 8
_COLUMNS = ("Decoding alone", "Batch", "Export", "One at a time", "HTTP", "DICOM node")


def measure(bench: Workbench, rounds: int) -> None:
    files, folder = bench.files(), bench.model("usual")
    model, export, jobs = dubito.load(folder), ExportedModel.load(bench.export()), {}
    with (
        tempfile.TemporaryDirectory() as store,
        _serving(folder) as (web, said),
        _serving(folder, "--dicom-port", 0, "--store", store) as (node, node_said),
        httpx2.Client(base_url=re.search(r"http://\S+", said)[0], timeout=600) as client,
    ):
        port = int(node_said.rpartition(":")[2])
        for name, path in files.items():
            jobs[name, "Decoding alone"] = Job(partial(_decode_whole, path))
            jobs[name, "Batch"] = Job(partial(model.predict, [path] * _BATCH), _BATCH)
            jobs[name, "One at a time"] = _singly(partial(model.predict, path))
            jobs[name, "Export"] = Job(partial(export.predict, [path] * _BATCH), _BATCH)
            jobs[name, "HTTP"] = _singly(partial(_upload, client, path), web)
            if path.suffix == ".dcm":
                send = partial(_send, path, port, Store(Path(store)))
                jobs[name, "DICOM node"] = Job(send, _BATCH, node)
        times = race(jobs, rounds)
        held = [f"{x.memory_info().rss / 1e9:.1f} GB" for x in (web, node)]

    small = times[next(iter(files)), "Batch"]
    header("CPU ms a case", "MB", *_COLUMNS, "Batch, over the first row's")
    for name, path in files.items():
        cells = (f"{np.median(times[name, x]):.0f}" if (name, x) in times else "" for x in _COLUMNS)
        row(
            name,
            f"{path.stat().st_size / 1e6:.2g}",
            *cells,
            spread(times[name, "Batch"] / small, 1),
        )
    row("Memory afterwards", *[""] * 5, *held, "")
    first, *_, last = files
    for title, ratios in {
        "JPEG 2000, over decoding it alone": times[last, "Batch"] / times[last, "Decoding alone"],
        "One at a time, over a batch": times[first, "One at a time"] / small,
        "HTTP, over a batch": times[first, "HTTP"] / small,
    }.items():
        print(f"\n{title}: {spread(ratios)}")
    print()
    _measure_parts(bench, rounds, Job(partial(model.predict, bench.skin("test", 48)), 48))


def _measure_parts(bench: Workbench, rounds: int, small: Job) -> None:
    volumes, slides = (dubito.load(bench.model(name)) for name in ("volumes", "slides"))
    work = {name: partial(volumes.predict, case) for name, case in bench.volumes().items()}
    work["SVS slide"] = partial(slides.predict, bench.data / "formats" / "cmu_small_region.svs")
    rows = {name: predict().rows()[0] for name, predict in work.items()}
    jobs = {name: Job(work[name], x.get("parts") or x["tiles"]) for name, x in rows.items()}
    times = race(jobs | {"small": small}, rounds)
    header("Case", "Parts read", "CPU ms a part", "Over a small JPEG")
    for name, job in jobs.items():
        row(
            name,
            job.cases,
            f"{np.median(times[name]):.0f}",
            spread(times[name] / times["small"], 1),
        )


def _singly(work: partial, server: psutil.Process | None = None) -> Job:
    return Job(lambda: [work() for _ in range(_BATCH)], _BATCH, server)


def _decode_whole(path: Path) -> object:
    return pydicom.dcmread(path).pixel_array if path.suffix == ".dcm" else Image.open(path).load()


@contextmanager
def _serving(*arguments: object) -> Iterator[tuple[psutil.Popen, str]]:
    """On loopback. Yields the process, and the last line that it printed as it started."""
    command = [*DUBITO, "serve", *map(str, arguments), "--port", "0"]
    server = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        lines = [server.stdout.readline() for _ in range(1 + ("--dicom-port" in arguments))]
        yield server, lines[-1]
    finally:
        server.terminate()
        server.wait()


def _upload(client: httpx2.Client, path: Path) -> None:
    client.post("predict", files={"file": (path.name, path.read_bytes())}).raise_for_status()


def _send(path: Path, port: int, store: Store) -> None:
    """A batch of instances over one association. It returns once all are answered."""
    dataset, sender = pydicom.dcmread(path), AE()
    sender.add_requested_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
    association = sender.associate("127.0.0.1", port, ae_title="DUBITO")
    for _ in range(_BATCH):
        dataset.SOPInstanceUID = pydicom.uid.generate_uid()
        if association.send_c_store(dataset).Status:
            raise SystemExit("The node refused an instance.")
    association.release()
    while store.record.waiting():
        time.sleep(0.1)
