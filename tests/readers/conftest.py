from types import SimpleNamespace

import pytest

from dubito.readers.images import as_input
from dubito.readers.intensity import PER_FILE
from dubito.readers.volumes.frames import open_volumes
from dubito.readers.volumes.volume import evenly


@pytest.fixture(scope="session")
def read_frames():
    """Reads up to `limit` evenly spaced frames of a source's first volume."""

    def read(source, limit=32, size=None, scale=PER_FILE):
        with open_volumes(source) as (volume, *_):
            indices = evenly(volume.count, limit)
            pixels = [as_input(x, size) if size else x for x in volume.frames(indices, scale)]
        return SimpleNamespace(count=volume.count, indices=indices, pixels=pixels)

    return read
