"""The features of labelled cases, computed once and held in memory or, if too many, on disk."""

import io
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np
import torch

from dubito.data.cases import Case
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Extractor, Features
from dubito.encoders.taps import Tap
from dubito.methods.optimisation import Examples
from dubito.model.inference import label_indices, unit_indices, usual_batch_size
from dubito.model.inputs import load_checked
from dubito.support.devices import turn_on
from dubito.support.launch import is_main_process
from dubito.support.locations import cache_folder
from dubito.support.parallel import batches, spread
from dubito.support.progress import progress

_MOST_BYTES_IN_MEMORY = 2**30


@torch.no_grad()
def measure_widths(extractor: Extractor, taps: Sequence[Tap]) -> dict[str, int]:
    blank = torch.zeros(1, 3, extractor.size, extractor.size, device=extractor.device)
    return {name: values.shape[1] for name, values in extractor(blank, taps).items()}


def encode_cases(
    extractor: Extractor,
    taps: Sequence[Tap],
    cases: Sequence[Case],
    classes: Sequence[str],
    description: str,
) -> Examples:
    cache = FeatureCache()

    def encode(rows: range) -> Features:
        pixels = load_checked([cases[row].source for row in rows], extractor.size)
        with turn_on(extractor.device):
            return {name: x.cpu() for name, x in extractor.cached(pixels, taps, cache).items()}

    widths = measure_widths(extractor, taps) if is_main_process() else {}  # it alone fits heads
    on_disk = 4 * len(cases) * sum(widths.values()) > _MOST_BYTES_IN_MEMORY
    jobs = batches(len(cases), usual_batch_size(extractor.device))
    with ExitStack() as stack, progress(description, len(cases)) as bar:
        stores = {
            name: stack.enter_context(_store()) if on_disk else io.BytesIO() for name in widths
        }
        for rows, batch in zip(jobs, spread(encode, jobs), strict=True):
            for name, store in stores.items():
                store.write(batch[name].numpy().tobytes())
            bar.update(len(rows))
        features = {name: _read(store).view(len(cases), -1) for name, store in stores.items()}
    labels, units = label_indices(cases, classes), unit_indices(cases)
    return Examples(features, torch.from_numpy(labels), torch.from_numpy(units), extractor.device)


def _store() -> IO[bytes]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache_folder())  # the system's own may be held in memory


def _read(store: IO[bytes]) -> torch.Tensor:
    if isinstance(store, io.BytesIO):
        return torch.frombuffer(store.getbuffer(), dtype=torch.float32)
    store.flush()
    return torch.from_numpy(np.memmap(store, np.float32, "r+"))
