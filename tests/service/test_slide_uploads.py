"""A slide model behind the same routes."""

import base64
import io

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import dubito
from dubito.service.answering import Service
from dubito.service.http.access import Access
from dubito.service.http.app import create_app


def test_a_slide_gets_its_row_and_an_overview(images, tiny_vit, tmp_path):
    for name in ("benign", "malignant"):
        (tmp_path / name).mkdir()
        for slide in range(4):
            tiles = [Image.open(images / name / f"{6 * slide + n}.png") for n in range(6)]
            pixels = np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])])
            Image.fromarray(pixels).save(file := tmp_path / name / f"{slide}.png")
    model = dubito.train(tmp_path, encoder=tiny_vit, method="softmax", tile=32)
    client = TestClient(create_app(Service(model), Access(), 1), base_url="http://localhost")

    upload = {"file": ("slide.png", file.read_bytes())}
    row = client.post("/predict", files=upload).json()
    assert row == pytest.approx(model.predict(file).rows()[0] | {"path": "slide.png"})
    assert row["tiles"] == 6
    card = client.post("/page/upload", files=upload).json()
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(card["image"]))), pixels)

    index = client.post("/predict", files={"file": ("a.vms", b"[Virtual Microscope Specimen]")})
    assert index.status_code == 422
    assert "single-file slide" in index.json()["detail"]
