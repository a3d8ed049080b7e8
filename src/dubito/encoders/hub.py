"""Finding an encoder's files: in a local folder, in the hub's cache, or on the hub."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dubito.encoders.checkpoint_files import OPEN_CLIP_WEIGHTS, read_json
from dubito.encoders.normalisation import PROCESSOR_FILES
from dubito.support.errors import DubitoError
from dubito.support.files import is_disk_full
from dubito.support.receipts import keep_receipt, read_receipt

CATALOGUE = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text(encoding="utf-8"))

_DOWNLOAD = "download"
_PATIENCE = 10  # seconds
_KERNELS = "USE_HUB_KERNELS"


class Location(NamedTuple):
    folder: Path
    name: str  # which gives away no local path
    commit: str | None = None


def locate(source: str) -> Location:
    """`source` is a folder, or a name that may end in `@` and a branch, tag or commit."""
    if Path(source).expanduser().is_dir():
        folder = Path(source).expanduser().resolve()
        return Location(folder, folder.name)
    if Path(source).expanduser().is_file():
        raise DubitoError(
            f"The encoder {source} is a file. Give the folder that holds its config and weights."
        )
    name, _, revision = source.partition("@")
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if entry := CATALOGUE.get(name.lower()):
        name = entry["repository"]
    if name.count("/") > 1 or name.startswith(("/", ".", "~")):
        raise DubitoError(f"The encoder folder {source} does not exist.")
    if "/" not in name:
        name = _timm_repository(name)
    try:
        folder = _cached(name, revision or None) or _download(name, revision or None)
    except Exception as error:  # the hub client's errors share no base class
        raise DubitoError(_explain(error, name, revision)) from error
    return Location(folder, name, commit=folder.name)  # the cache names a snapshot by its commit


def known_arguments(repository: str) -> dict[str, Any]:
    """Those of its architecture that the catalogue holds."""
    by_repository = {x["repository"].lower(): x.get("arguments", {}) for x in CATALOGUE.values()}
    return by_repository.get(repository.lower(), {})


@contextmanager
def offline() -> Iterator[None]:
    """As it builds a network, transformers would fetch compiled code, and what a config names."""
    from huggingface_hub import constants

    was_offline, kernels = constants.HF_HUB_OFFLINE, os.environ.get(_KERNELS)
    constants.HF_HUB_OFFLINE, os.environ[_KERNELS] = True, "0"
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline
        if kernels is None:
            os.environ.pop(_KERNELS, None)
        else:
            os.environ[_KERNELS] = kernels


def _cached(name: str, revision: str | None) -> Path | None:
    """The snapshot, if it is known to be whole. Then the hub is not asked."""
    from huggingface_hub import try_to_load_from_cache

    names = ("config.json", "open_clip_config.json")
    found = (try_to_load_from_cache(name, file, revision=revision) for file in names)
    config = next((Path(path) for path in found if isinstance(path, str)), None)
    if config is None or not any(config.parent.glob("*.safetensors")):
        return None
    if read_receipt(config.parent)[0] == _DOWNLOAD:
        return config.parent
    # Another program may have fetched only some of the weights, or not their normalisation.
    if not config.with_name("model.safetensors").exists():
        return None
    whole = any(config.with_name(file).exists() for file in PROCESSOR_FILES)
    return config.parent if whole or "architecture" in read_json(config) else None


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import constants, model_info, snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    # The client read the variable when it was imported. Its downloader, hf_xet, reads it later.
    constants.HF_HUB_DISABLE_TELEMETRY, os.environ["HF_HUB_DISABLE_TELEMETRY"] = True, "1"
    wanted = ["*.json", "model*.safetensors"]
    snapshot = partial(snapshot_download, name, revision=revision, allow_patterns=wanted)
    try:  # a download's own first request has no time limit, and a firewall may never answer
        model_info(name, revision=revision, timeout=_PATIENCE)
    except Exception:
        with suppress(LocalEntryNotFoundError):
            return Path(snapshot(local_files_only=True))
        raise
    folder = Path(snapshot())
    if (folder / "open_clip_config.json").exists() and not any(folder.glob("model*.safetensors")):
        snapshot_download(name, revision=folder.name, allow_patterns=[OPEN_CLIP_WEIGHTS])
    keep_receipt(folder, _DOWNLOAD)
    return folder


def _explain(error: Exception, name: str, revision: str) -> str:
    from huggingface_hub.constants import HF_HUB_CACHE
    from huggingface_hub.errors import (
        GatedRepoError,
        RepositoryNotFoundError,
        RevisionNotFoundError,
    )

    if is_disk_full(error):
        return f"There is no room for the encoder {name} in {HF_HUB_CACHE}. Free some space there."
    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return (
            f"The encoder {name} is gated: its authors decide who may download it. Request access "
            f"at https://huggingface.co/{name} and log in with `hf auth login`, then try again."
        )
    if isinstance(error, RepositoryNotFoundError):
        return (
            f"The encoder {name} is not a local folder, and the hub shows no such repository. "
            "Check the name. If it is private, log in with `hf auth login`."
        )
    if isinstance(error, RevisionNotFoundError):
        return f"The encoder {name} has no revision {revision!r}. Give a branch, a tag or a commit."
    return (
        f"The encoder {name} is not a local folder and could not be downloaded: "
        f"{first_line(error)}. Check the name and the connection, or give --encoder a folder."
    )


def _timm_repository(name: str) -> str:
    import timm

    with suppress(RuntimeError):
        known = timm.models.get_pretrained_cfg(name)
        if known is not None and known.hf_hub_id:
            return known.hf_hub_id
    raise DubitoError(
        f"Unknown encoder {name!r}. Give a local folder, a hub name such as "
        f"facebook/dinov2-small, a timm name, or one of: {', '.join(CATALOGUE)}."
    )


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
