"""Where Dubito keeps what it can recompute or download again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    chosen = os.environ.get("DUBITO_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("dubito")
