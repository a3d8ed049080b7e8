"""The DICOM node under load, with a kill and an outage of the archive, beside `dubito predict`.

    python benchmarks/dicom_node.py MODEL IMAGES --instances 2000

It wraps the images as DICOM, and needs DCMTK and psutil. Times are each program's CPU seconds,
start-up included, so other work on the machine hardly changes them. All traffic is on loopback.
"""

import argparse
import json
import resource
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pydicom
from PIL import Image

from dubito.readers.files import find_inputs
from dubito.service.store import Store

ASSOCIATIONS = 4
DUBITO = [sys.executable, "-m", "dubito"]
DCMTK = Path(shutil.which("dsrdump")).parent  # pynetdicom has scripts with DCMTK's other names


def wrap(images, folder):
    folder.mkdir()
    for number, image in enumerate(images):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.VLPhotographicImageStorage
        dataset.set_pixel_data(np.array(Image.open(image).convert("RGB")), "RGB", 8)
        dataset.update({"PatientID": f"P{number}", "Modality": "XC"})
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = f"2.25.1{number}", f"2.25.2{number}"
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    return sorted(folder.iterdir())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def cpu_seconds_of(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def send(files, port):
    """As a PACS does: it sends again whatever was not acknowledged."""
    while files:
        command = [DCMTK / "storescu", "-v", "-aec", "DUBITO", "127.0.0.1", port, *files]
        log = subprocess.run(command, capture_output=True, text=True).stderr
        if files := files[log.count("Received Store Response (Success)") :]:
            time.sleep(2)


class Archive(socketserver.TCPServer):
    """DCMTK's storescp would listen on every address, so it is handed each connection."""

    allow_reuse_address = True

    def __init__(self, port, folder):
        command = [DCMTK / "storescp", "--inetd", "--unique-filenames", "-od", folder]
        super().__init__(("127.0.0.1", int(port)), lambda x, *_: subprocess.run(command, stdin=x))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


def run_node(model, files, folder, delivers):
    """With `delivers`, the node is killed when a third is stored, and the archive is away for 20
    seconds when it has half of the results."""
    port, archive_port, archive = free_port(), free_port(), folder / "archive"
    archive.mkdir(parents=True)
    serve = [*DUBITO, "serve", model, "--port", "0", "--dicom-port", port, "--audit", "0.1"]
    serve += ["--store", folder / "site", "--modality", "XC"]
    serve += ["--send-to", f"PACS@127.0.0.1:{archive_port}"] if delivers else []

    def start():
        node = psutil.Popen(serve, stdout=subprocess.PIPE)
        if not node.stdout.readline():
            sys.exit("The node did not start.")
        return node

    node, pacs, seconds, memory = start(), Archive(archive_port, archive), 0.0, []
    record, events = Store(folder / "site").record, ["kill", "outage"] if delivers else []
    try:
        with ThreadPoolExecutor(ASSOCIATIONS) as pool:
            shares = (files[first::ASSOCIATIONS] for first in range(ASSOCIATIONS))
            senders = [pool.submit(send, share, port) for share in shares]
            while not all(x.done() for x in senders) or record.waiting() or record.unsent():
                time.sleep(1)
                memory.append(node.memory_info().rss // 10**6)
                stored = len(list((folder / "site" / "images").iterdir()))
                if "kill" in events and stored > len(files) / 3:
                    events.remove("kill")
                    seconds += sum(node.cpu_times()[:4])
                    node.kill()
                    node.wait()
                    node = start()
                if "outage" in events and len(list(archive.iterdir())) > len(files):
                    events.remove("outage")
                    pacs.stop()
                    time.sleep(20)
                    pacs = Archive(archive_port, archive)
        seconds += sum(node.cpu_times()[:4])
    finally:
        node.kill()
        pacs.stop()
    print("  peak memory in each fifth, MB:", [int(x.max()) for x in np.array_split(memory, 5)])
    return seconds, list(record.latest_answers()), archive


def uids_in(folder):
    return Counter(
        pydicom.dcmread(file, specific_tags=["SOPInstanceUID"]).SOPInstanceUID
        for file in folder.iterdir()
    )


def compare(model, files, folder, delivers):
    print("With DICOM results, a kill and an outage" if delivers else "With the record alone")
    table, written = folder / "rows.json", folder / "written"
    options = ["--out", table, *(["--dicom-out", written] if delivers else [])]
    seconds, answers, archive = run_node(model, files, folder, delivers)
    baseline = cpu_seconds_of(*DUBITO, "predict", model, files[0].parent, *options)
    rows = {(x["instance_uid"], x.get("finding")): x for x in json.loads(table.read_text())}
    gaps = [
        abs(row["confidence"] - rows[row["instance_uid"], row.get("finding")]["confidence"])
        for answer in answers
        for row in answer.rows
    ]
    print(
        f"  answered: {len(answers)} of {len(files)}; twice: {sum(x.version > 1 for x in answers)}"
    )
    print(f"  accepted: {sum(answer.is_accepted for answer in answers)}")
    print(f"  largest difference from predict in a confidence: {max(gaps):.1g}")
    print(f"  CPU seconds: node {seconds:.0f}, predict {baseline:.0f}; {baseline / seconds:.0%}")
    if delivers:
        sent = uids_in(archive)
        print(f"  results: {len(sent)}; sent again with the same UID: {sent.total() - len(sent)}")
        print(f"  with the UIDs that predict wrote: {len(sent & uids_in(written))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("images")
    parser.add_argument("--instances", type=int, default=2000)
    parser.add_argument("--only", choices=["record", "results"])
    arguments = parser.parse_args()
    images = np.random.default_rng(0).permutation(find_inputs([arguments.images]))
    with tempfile.TemporaryDirectory() as folder:
        files = wrap(images[: arguments.instances], Path(folder, "scans"))
        for name in [arguments.only] if arguments.only else ["record", "results"]:
            compare(arguments.model, files, Path(folder, name), delivers=name == "results")


if __name__ == "__main__":
    main()
