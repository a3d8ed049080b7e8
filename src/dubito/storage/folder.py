"""A model's folder: checksummed safetensors files and the JSON that lists them.

Tensor files are named by their content and `model.json` is replaced last, in one step. A reader
therefore sees the old model or the new one, whenever the writer is stopped.
"""

import glob
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from dubito.support.errors import DubitoError, ModelFileError
from dubito.support.files import (
    checksum_of,
    destination,
    expanded,
    flush_to_disk,
    holds_data,
    nearest_existing,
    write_text,
)
from dubito.support.locks import locked
from dubito.support.manifests import manifest_text, read_manifest
from dubito.support.outputs import Input, Outputs

FORMAT_VERSION = 3
MANIFEST = "model.json"

_SHARD_BYTES = 2**30
_SHARD_NAME = re.compile(r"tensors-[0-9a-f]{16}\.safetensors")


def check_destination(folder: Path, force: bool, inputs: Sequence[Input] = ()) -> None:
    """Refuse a place where saving would lose something, or could not work."""
    place = destination(folder)
    if (place / MANIFEST).exists():
        if not force and holds_data(place / MANIFEST):
            raise DubitoError(f"{folder} already holds a model. Replace it with --force.")
    elif place.is_dir():
        if any(not _is_ours(file) and file.name[0] != "." for file in place.iterdir()):
            raise DubitoError(f"{folder} holds other files. Save the model to a new folder.")
    elif not (nearest := nearest_existing(place)).is_dir():
        raise DubitoError(f"{nearest} is a file, and a model is a folder. Choose another place.")
    Outputs("model", [folder / MANIFEST], inputs, force).check()


def model_files(folder: str | os.PathLike) -> list[Path]:
    """What loading this model reads, as inputs that no output may replace."""
    place = expanded(folder)
    return [place / MANIFEST, *filter(_is_ours, place.glob("*"))]


def write_bundle(
    folder: Path, record: dict[str, Any], tensors: Mapping[str, Tensor], force: bool = False
) -> None:
    place = destination(folder)
    with ExitStack() as locks:
        if not place.exists():
            locks.enter_context(locked(place))
        if place.is_dir():  # perhaps made while this waited. Its parent may be read-only.
            locks.enter_context(locked(place / MANIFEST))
        check_destination(folder, force)
        _write_files(place, record, tensors)


def _write_files(folder: Path, record: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    is_new = not folder.exists()
    target = (
        folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.partial") if is_new else folder
    )
    _remove_abandoned(folder)
    try:
        target.mkdir(parents=True, exist_ok=True)
        files = dict(_write_shard(target, shard) for shard in _shards(tensors))
        manifest = {"format_version": FORMAT_VERSION, **record, "files": files}
        write_text(target / MANIFEST, manifest_text(manifest))
        if is_new:
            target.rename(folder)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DubitoError(f"Cannot save the model to {folder}: {cause}.") from None
    finally:
        if is_new:
            shutil.rmtree(target, ignore_errors=True)
        else:
            _remove_unlisted(folder)


def read_bundle(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The record, and tensors that are mapped from disk."""
    manifest = _read_manifest(folder)
    files = manifest.pop("files")
    try:
        return manifest, _read_shards(folder, files)
    except (ModelFileError, FileNotFoundError):
        if _read_manifest(folder)["files"] == files:
            raise
    return read_bundle(folder)  # another command replaced the model meanwhile


def _read_shards(folder: Path, files: Mapping[str, str]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, checksum in files.items():
        if not _SHARD_NAME.fullmatch(name) or not (folder / name).is_file():
            raise damaged(folder, f"{name} is missing")
        if checksum_of(folder / name) != checksum:
            raise damaged(folder, f"{name} does not match its checksum")
        tensors |= load_file(folder / name)
    return tensors


def damaged(folder: Path, cause: str) -> ModelFileError:
    return ModelFileError(f"The model {folder} is damaged: {cause}. Copy or train it again.")


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        if (folder / "export.json").is_file():
            raise ModelFileError(
                f"{folder} is an export, which only the commands predict, serve, calibrate and "
                "audit take. Give the model that it came from."
            )
        cause = f"it has no {MANIFEST}" if folder.exists() else "there is no such folder"
        raise ModelFileError(f"{folder} is not a model: {cause}. Give what `dubito train` saved.")
    return read_manifest(folder / MANIFEST, "model", FORMAT_VERSION, damaged)


def _shards(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        if shard and sum(each.nbytes for each in shard.values()) + tensor.nbytes > _SHARD_BYTES:
            yield shard
            shard = {}
        # safetensors refuses tensors that share memory, which no huge one does.
        copy = tensor.nbytes < _SHARD_BYTES
        shard[name] = tensor.detach().to("cpu", copy=copy).contiguous()
    yield shard


def _write_shard(folder: Path, tensors: dict[str, Tensor]) -> tuple[str, str]:
    scratch = folder / f"tensors-{secrets.token_hex(8)}.safetensors"
    scratch.touch()
    mode = scratch.stat().st_mode  # safetensors would leave the file readable by its owner alone
    save_file(tensors, scratch)
    scratch.chmod(mode)
    flush_to_disk(scratch)
    checksum = checksum_of(scratch)
    final = folder / f"tensors-{checksum[:16]}.safetensors"
    if not (final.exists() and checksum_of(final) == checksum):  # Windows cannot replace one in use
        scratch.replace(final)
    return final.name, checksum


def _remove_abandoned(folder: Path) -> None:
    """What a killed save left behind. A save that is under way has written within the hour."""
    with suppress(OSError):
        for partial in folder.parent.glob(f".{glob.escape(folder.name)}.{'[0-9a-f]' * 8}.partial"):
            only_ours = all(_is_ours(f) or f.name.endswith(MANIFEST) for f in partial.glob("[!.]*"))
            if only_ours and time.time() - partial.stat().st_mtime > 3600:
                shutil.rmtree(partial)


def _remove_unlisted(folder: Path) -> None:
    with suppress(OSError, ModelFileError):
        listed = _read_manifest(folder)["files"] if (folder / MANIFEST).exists() else {}
        for file in folder.iterdir():
            if _is_ours(file) and file.name not in listed:
                file.unlink()


def _is_ours(file: Path) -> bool:
    return bool(_SHARD_NAME.fullmatch(file.name))
