"""MedMNIST v2 (Yang et al., Scientific Data, 2023), from disk or by name."""

import hashlib
import json
import logging
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from dubito.support.errors import DubitoError
from dubito.support.files import cache_folder, replacing
from dubito.support.progress import progress

URL = "https://zenodo.org/records/10519652/files/{name}.npz?download=1"
MAX_BYTES = 8_000_000_000  # unpacked, since the arrays are held in memory
MAX_IMAGES = 500_000  # twice as many as the largest published set has

_NAME = re.compile(r"([a-z]+mnist(?:3d)?)(?:_(\d+))?", re.IGNORECASE)
_logger = logging.getLogger(__name__)


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def catalogue() -> dict[str, Any]:
    """Each set's classes, licence, and published MD5 by image size."""
    return json.loads(Path(__file__).with_name("medmnist.json").read_text(encoding="utf-8"))


def fetch(name: str) -> Path:
    """The archive of a set such as `breastmnist` or `breastmnist_224`, downloaded once."""
    family, _, size = name.lower().partition("_")
    sets, size = catalogue(), size or "28"
    if family not in sets:
        raise DubitoError(
            f"{name} is neither a folder nor a MedMNIST set with one label per image. Those are "
            f"{', '.join(sets)}; add _64, _128 or _224 for larger images."
        )
    if size not in sets[family]["md5"]:  # the catalogue leaves out sizes past MAX_BYTES
        raise DubitoError(f"{name}: choose a size from {', '.join(sets[family]['md5'])}.")
    name, checksum = family if size == "28" else f"{family}_{size}", sets[family]["md5"][size]
    path = cache_folder() / "medmnist" / f"{name}.npz"
    if not path.is_file() or _md5(path) != checksum:
        if zipfile.is_zipfile(path):  # whole, so it may be the user's own
            raise DubitoError(
                f"{path} differs from the published {name}. To use it, give its path. "
                "To download the set, move or delete that file."
            )
        _logger.warning("Downloading %s (MedMNIST v2, %s)", name, sets[family]["licence"])
        _download(URL.format(name=name), path, checksum)
    return path


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """The images, named as if they lay in folders: `split/class/index`."""
    arrays = _load(path)
    named = _NAME.match(path.name)
    classes = catalogue().get(named.group(1).lower(), {}).get("classes", []) if named else []
    images: dict[str, np.ndarray] = {}
    for split in ("train", "val", "test"):
        if f"{split}_images" not in arrays:
            continue
        pixels, labels = arrays[f"{split}_images"], arrays.get(f"{split}_labels")
        if labels is None or labels.shape[:1] != pixels.shape[:1]:
            raise DubitoError(f"{path}: {split}_labels must hold one label for each image.")
        if pixels.ndim not in (3, 4):
            raise DubitoError(f"{path}: {split}_images holds neither images nor volumes.")
        if labels.size != len(pixels):
            raise DubitoError(f"{path} has several findings per image. Use a single-label set.")
        if len(images) + len(pixels) > MAX_IMAGES:
            raise DubitoError(f"{path} is over the limit of {MAX_IMAGES:,} images. Save fewer.")
        names = dict(enumerate(classes))
        for index, label in enumerate(labels.ravel().tolist()):
            images[f"{split}/{names.get(label, label)}/{index}"] = pixels[index]
    if not images:
        raise DubitoError(f"{path} is not a MedMNIST file: it has no train_images.")
    return images


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MAX_BYTES:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DubitoError(f"{path} is not a readable .npz ({error}). Download it again.") from None
    raise DubitoError(
        f"{path} unpacks to {unpacked:,} bytes, over the limit of {MAX_BYTES:,}. "
        "Use the same set at a smaller image size."
    )


def _download(url: str, path: Path, checksum: str) -> None:
    from http.client import HTTPException
    from urllib.request import urlopen

    remedy = "Try again, or download the file yourself and pass its path."
    try:
        with replacing(path) as scratch, urlopen(url, timeout=30) as response:
            with scratch.open("wb") as file, progress(path.name, response.length, "B") as bar:
                while chunk := response.read(1 << 18):
                    bar.update(file.write(chunk))
            if _md5(scratch) != checksum:
                raise DubitoError(f"{url} did not match its published checksum. {remedy}")
    except (OSError, HTTPException) as error:
        raise DubitoError(f"Cannot download {url}: {error}. {remedy}") from None


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
