"""Where paths lead, and files that are written whole or not at all."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from dubito.support.errors import DubitoError


def cache_folder() -> Path:
    chosen = os.environ.get("DUBITO_CACHE")
    return expanded(chosen) if chosen else user_cache_path("dubito")


def expanded(path: str | os.PathLike) -> Path:
    """With `~` spelt out. As in a shell, a name such as `~scan.png` is left as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on such a name)


def destination(path: str | os.PathLike) -> Path:
    """The absolute place that writing to `path` reaches, through `~` and links."""
    place = expanded(path)
    if str(place).startswith("~") and len(place.parts) > 1 and not Path(place.parts[0]).exists():
        raise DubitoError(f"{path}: there is no user or folder {place.parts[0]}. Check the path.")
    try:
        place.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise DubitoError(
                f"{path} is a link that leads back to itself. Remove it, or choose another place."
            ) from None
    return Path(os.path.realpath(place))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield scratch
        flush_to_disk(scratch)
        scratch.replace(path)
    except OSError as error:
        if is_disk_full(error):  # which names no file, or the scratch one
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def is_heat_map(path: os.PathLike[str]) -> bool:
    """Whether it is named as `predict --maps` names its pictures, which are never inputs."""
    return os.fspath(path).endswith(".maps.png")


def nearest_existing(path: Path) -> Path:
    """The path itself, or the first of its parents that exists."""
    return next(each for each in [path, *path.absolute().parents] if each.exists())


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(path: Path) -> None:
    """Record a finished file's checksum beside it."""
    write_text(path.with_suffix(".sha256"), checksum_of(path))


def is_sealed(path: Path) -> bool:
    try:
        return path.with_suffix(".sha256").read_bytes() == checksum_of(path).encode()
    except OSError:
        return False


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
