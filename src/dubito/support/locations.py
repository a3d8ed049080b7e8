"""Where a user's path leads, and where Dubito keeps what it can recompute or download again."""

import errno
import os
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
