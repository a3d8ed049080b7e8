"""Synthetic DICOM, a node in this process, and real peers, all on loopback."""

import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from pynetdicom import AE

from dubito.cli.review_options import ReviewOptions
from dubito.service.answering import Service
from dubito.service.dicom.network import Peer
from dubito.service.dicom.node import Node
from dubito.service.http.access import Access
from dubito.service.http.app import create_app
from dubito.service.store import ReceivingStore

PHOTOGRAPH = pydicom.uid.VLPhotographicImageStorage


@pytest.fixture
def scan(tmp_path):
    """Writes a picture as a DICOM file, by default of a patient and a study of its own."""
    files = []

    def scan(picture, **attributes):
        number, dataset = len(files), pydicom.Dataset()
        pixels = picture if isinstance(picture, np.ndarray) else np.array(Image.open(picture))
        dataset.SOPClassUID = PHOTOGRAPH
        dataset.set_pixel_data(pixels, "RGB" if pixels.shape[-1] == 3 else "MONOCHROME2", 8)
        dataset.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Synthetic"})
        dataset.update({"PatientID": f"P{number}", "Modality": "XC", "StationName": "ROOM1"})
        for level, keyword in enumerate(["Study", "Series", "SOP"], 1):
            setattr(dataset, f"{keyword}InstanceUID", f"2.25.{level}{number:04}")
        dataset.update(attributes)
        files.append(tmp_path / "scans" / f"{number}.dcm")
        files[-1].parent.mkdir(exist_ok=True)
        dataset.save_as(files[-1], enforce_file_format=True)
        return files[-1]

    return scan


@pytest.fixture(scope="session")
def unseen(make_images):
    """Pictures that the model never saw, with the classes in turn."""
    return sorted(make_images(30, seed=11).rglob("*.png"), key=lambda file: int(file.stem))


@pytest.fixture(scope="session")
def foreign(model):
    """Pictures of coloured blocks, which the model finds unfamiliar."""
    blocks = np.random.default_rng(0).choice([0, 255], (60, 4, 4, 3)).astype(np.uint8)
    pictures = blocks.repeat(8, 1).repeat(8, 2)
    reasons = model.predict(pictures, on_drift="warn").reasons
    return pictures[[reason.startswith("unfamiliar") for reason in reasons]]


@pytest.fixture(scope="session")
def until():
    def until(condition):
        deadline = time.monotonic() + 120  # only a failing test waits it out
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return result

    return until


@pytest.fixture(scope="session")
def send():
    """Sends files to a port, and returns their statuses, or None if the node rejects the caller."""

    def send(port, *files, title="SCANNER", **options):
        datasets, entity = [pydicom.dcmread(file) for file in files], AE(title)
        for kind in {dataset.SOPClassUID for dataset in datasets}:
            entity.add_requested_context(kind, pydicom.uid.ExplicitVRLittleEndian)
        association = entity.associate("127.0.0.1", port, ae_title="DUBITO", **options)
        if not association.is_established:
            return None
        statuses = [association.send_c_store(dataset).get("Status") for dataset in datasets]
        association.release()
        return statuses

    return send


@dataclass
class Running:
    port: int
    store: ReceivingStore
    app: object
    client: TestClient

    def answers(self):
        return list(self.store.record.latest_answers())

    def listed(self):
        """The routes of the cases on the review page."""
        cases = self.client.get("/page/setup").json()["reading"]["cases"]
        return [f"/page/cases/{case['id']}" for case in cases]


@pytest.fixture
def node(tmp_path, model):
    """As `dubito serve` puts it together. The store is `site`."""

    @contextmanager
    def node(model=model, audit=None, gigabytes=1, to=None, access=None, **options):
        folder, peer = tmp_path / "site", to and Peer("PACS", "127.0.0.1", to)
        usual = {"senders": (), "quiet_seconds": 30, "modalities": ()}
        usual |= {"certificate": None, "authority": None}
        door = Node("127.0.0.1", 0, "DUBITO", send_to=peer, **usual | options)
        review = ReviewOptions(None, folder, None, None, None, "", False, False)
        with ReceivingStore.open(folder, gigabytes) as store:
            service = Service(model, store, audit)
            app = create_app(service, access or Access(), 1, review.open(model), store)
            with door.running(service) as port:
                yield Running(port, store, app, TestClient(app, base_url="http://localhost"))

    return node


@pytest.fixture(scope="session")
def program():
    """The path of an installed program. pynetdicom has scripts with the names of DCMTK's."""

    def program(name, beside=None):
        known = beside or name
        if not (found := shutil.which(known) or shutil.which(known, path="/usr/sbin")):
            pytest.skip(f"{known} is not installed")
        return Path(found).with_name(name)

    return program


@pytest.fixture
def free_port():
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return free_port


@pytest.fixture
def daemon():
    """Starts a program, which ends with the test."""
    with ExitStack() as stack:

        def daemon(*command):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), **quiet))
            stack.callback(process.kill)

        yield daemon


@pytest.fixture
def inetd():
    """Hands each connection to a program which could not itself listen on loopback alone."""
    with ExitStack() as stack:

        def inetd(port, *command):
            def serve(connection, *_):
                subprocess.run(list(map(str, command)), stdin=connection)

            server = stack.enter_context(socketserver.TCPServer(("127.0.0.1", port), serve))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)

        yield inetd


@pytest.fixture
def archive():
    """Starts a storage SCP, and returns its port and the list that it fills."""
    from pynetdicom import evt

    entity = AE("PACS")
    entity.add_supported_context(pydicom.uid.ComprehensiveSRStorage)
    entity.add_supported_context(pydicom.uid.SecondaryCaptureImageStorage)

    def archive(port=0, status=lambda dataset: 0, tls=None):
        received = []

        def store(event):
            if not (code := status(event.dataset)):
                received.append(event.dataset)
            return code

        server = entity.start_server(("127.0.0.1", port), False, tls, [(evt.EVT_C_STORE, store)])
        return server.server_address[1], received

    yield archive
    entity.shutdown()
