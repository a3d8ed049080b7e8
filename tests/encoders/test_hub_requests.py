"""What the hub is asked, against a stand-in inside this process. No socket is opened."""

import hashlib
import os
import shutil
import socket
from importlib import import_module

import huggingface_hub
import pytest
import transformers
from huggingface_hub import constants
from huggingface_hub.utils import _http

import dubito
from dubito.encoders.hub import locate
from dubito.encoders.loading import open_encoder, rebuild_encoder
from dubito.support.receipts import drop_receipt

httpx = import_module(type(huggingface_hub.get_session()).__module__.partition(".")[0])
COMMIT = "c0ffee" + "0" * 34
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
SMALL |= {"image_size": 32, "intermediate_size": 8}


@pytest.fixture
def published(tmp_path):
    """The files of the one repository, lab/encoder."""
    (tmp_path / "published").mkdir()
    return tmp_path / "published"


@pytest.fixture
def requests(published, tmp_path, monkeypatch):
    """Those made so far, on a machine that is online and has the libraries' own defaults."""
    made = []

    def answer(request):
        made.append(request)
        path, files = request.url.path, {x.name: x.read_bytes() for x in published.iterdir()}
        if path.startswith("/api/models/lab/encoder/tree"):
            listed = [(name, hashlib.sha1(x).hexdigest(), len(x)) for name, x in files.items()]
            tree = [{"type": "file", "path": a, "oid": b, "size": c} for a, b, c in listed]
            return httpx.Response(200, json=tree)
        if path.startswith("/api/models/lab/encoder"):
            siblings = [{"rfilename": name} for name in files]
            about = {"id": "lab/encoder", "sha": COMMIT, "siblings": siblings}
            return httpx.Response(200, json=about)
        if content := files.get(path.rpartition("/")[2]):
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
            return httpx.Response(200, content=content, headers=headers)
        return httpx.Response(404)

    def refuse(*arguments):
        pytest.fail(f"A connection was tried: {arguments}")

    hooks = {"request": [_http.hf_request_event_hook]}
    client = httpx.Client(transport=httpx.MockTransport(answer), event_hooks=hooks)
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT", client)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setattr(constants, name, False)
        monkeypatch.setenv(name, "0")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    return made


def save_network(folder, family="deit", **options):
    config = transformers.AutoConfig.for_model(family, **SMALL)
    transformers.AutoModel.from_config(config).save_pretrained(folder, **options)


@pytest.mark.parametrize("kind", ["usual", "no normalisation", "shards"])
def test_only_the_first_use_asks_and_only_for_the_files(published, requests, tiny_vit, kind):
    if kind == "usual":
        shutil.copytree(tiny_vit, published, dirs_exist_ok=True)
    else:
        save_network(published, max_shard_size="2KB" if kind == "shards" else "1GB")
    assert open_encoder("lab/encoder").spec.commit == COMMIT
    assert requests and all("lab/encoder" in request.url.path for request in requests)
    assert not any("torch" in request.headers["user-agent"] for request in requests)
    assert os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"
    requests.clear()
    assert open_encoder("lab/encoder").spec.commit == COMMIT and not requests


def test_a_hub_that_never_answers_is_not_waited_for(published, requests, monkeypatch):
    def silence(request):
        assert all(request.extensions["timeout"].values()), "This would wait for ever."
        requests.append(request)
        raise httpx.ReadTimeout("timed out")

    save_network(published)
    drop_receipt(folder := locate("lab/encoder").folder)  # as if another program had fetched it
    requests.clear()
    client = httpx.Client(transport=httpx.MockTransport(silence))
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT", client)
    with pytest.raises(dubito.DubitoError, match="could not be downloaded: timed out"):
        locate("lab/other")
    assert locate("lab/encoder").folder == folder and len(requests) == 2


def test_a_network_is_built_without_code_from_the_hub(published, requests, monkeypatch):
    from transformers import modeling_utils

    fetched = []
    monkeypatch.setattr(modeling_utils, "kernelize", lambda *_, **__: fetched.append(1), False)
    save_network(published)
    encoder = open_encoder(published)
    rebuild_encoder(encoder.spec, encoder.saved_weights())
    assert not fetched and not requests
    assert not constants.HF_HUB_OFFLINE and "USE_HUB_KERNELS" not in os.environ


def test_a_config_cannot_name_more_to_download(published, requests):
    save_network(published)
    (published / "config.json").write_text('{"model_type": "dpt", "backbone": "other/backbone"}')
    with pytest.raises(dubito.DubitoError, match="cannot be loaded"):
        open_encoder(published)
    assert not requests
