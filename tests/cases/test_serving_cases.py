import csv
import io

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from dubito.data.inspection import inspect_data
from dubito.data.tables.options import TableOptions
from dubito.service.answering import Service
from dubito.service.http.access import Access
from dubito.service.http.app import create_app
from dubito.service.review.export import export_labels
from dubito.service.review.parts import described_cases
from dubito.service.review.reading import Reading
from dubito.service.review.reviews import ReviewDatabase
from dubito.service.review.worklist import read_worklist


def client_of(model, reading=None):
    return TestClient(create_app(Service(model), Access(), 1, reading), base_url="http://localhost")


def test_several_uploads_are_one_case(visit_model, visits):
    paths = [visits / f"1-{part}.png" for part in range(3)]
    files = [("file", (path.name, path.read_bytes())) for path in paths]
    row = client_of(visit_model).post("/predict", files=files).json()
    (expected,) = visit_model.predict({"v1": paths}).rows()
    assert row["parts"] == 3 and row["p_ill"] == pytest.approx(expected["p_ill"])
    answer = client_of(visit_model).post("/predict", files=[*files, ("file", ("bad.png", b"?"))])
    assert answer.status_code == 422 and "its part bad.png" in answer.json()["reason"]


def test_a_review_shows_every_part_and_labels_them_all(
    visit_model, write_visits, make_dicom, tmp_path
):
    table = write_visits(tmp_path, 1, seed=4)
    frames = np.arange(40, dtype=np.uint8)[:, None, None] * 6 + np.eye(16, dtype=np.uint8)
    table.loc[2] = [make_dicom(frames).name, "v0", "p0", "normal"]
    table.to_csv(metadata := tmp_path / "labels.csv", index=False)
    answers = tmp_path / "answers.csv"
    visit_model.predict(tmp_path, metadata=metadata).to_pandas().to_csv(answers, index=False)
    described = described_cases(visit_model, metadata, None)
    (case,) = read_worklist(answers, visit_model.classes, None, True, described)
    database = ReviewDatabase(tmp_path / "reviews.sqlite", create=True)
    client, route = client_of(visit_model, Reading([case], database)), f"/page/cases/{case.id}"

    assert [part["frames"] for part in client.get(f"{route}/frames").json()["parts"]] == [1, 1, 40]
    first, last = (client.get(f"{route}/image?part=2&frame={n}").content for n in (0, 39))
    assert np.mean(Image.open(io.BytesIO(last))) > np.mean(Image.open(io.BytesIO(first))) + 200
    assert client.post(route, json={"verdict": "labelled", "label": "ill"}).status_code == 200
    exported = tmp_path / "reviewed.csv"
    for _ in range(2):  # the second replaces the first
        assert export_labels(database, exported) == 1
    with exported.open() as file:
        assert [row["visit"] for row in csv.DictReader(file)] == ["v0"] * 3
    (read,) = inspect_data(tmp_path, exported, TableOptions(case_column="visit")).dataset.cases
    assert (read.path, read.label, len(read.source.names)) == ("v0", "ill", 3)
