"""The features of labelled cases, computed once and held in memory or, if too many, on disk."""

import io
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import torch

from dubito.data.cases import Case, unit_indices
from dubito.data.stratify import stratified_sample
from dubito.data.task import Output
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Extractor, Features
from dubito.encoders.taps import FINAL, Tap
from dubito.methods.optimisation import Curve, Examples, Lesson
from dubito.model.inference import usual_batch_size
from dubito.model.inputs import load_checked
from dubito.readers.intensity import PER_FILE, Scale
from dubito.storage.settings import Settings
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


def encode_lessons(
    extractor: Extractor,
    taps: Sequence[Tap],
    fit: Sequence[Case],
    tune: Sequence[Case],
    output: Output,
    settings: Settings,
    workspace: Path,
    curves: list[Curve],
) -> tuple[Lesson, Lesson]:
    """What the method learns from, and what the backbone's head does."""

    def lesson(taps: Sequence[Tap], fit: Sequence[Case], tune: Sequence[Case], what: str) -> Lesson:
        scale = settings.intensity
        first = held = encode_cases(extractor, taps, fit, output, f"Encoding {what}", scale)
        if tune:  # or else the training cases stand in
            held = encode_cases(extractor, taps, tune, output, "Encoding held-out images", scale)
        return Lesson(first, held, workspace, curves)

    def few(cases: Sequence[Case], count: int) -> list[Case]:
        labels = [case.label for case in cases]
        return [cases[row] for row in stratified_sample(labels, max(count, len(set(labels))), 0)]

    whole, count = lesson(taps, fit, tune, "training images"), settings.backbone_images
    if FINAL in taps:
        return whole, whole
    return whole, lesson([FINAL], few(fit, count), few(tune, count // 4), "for the backbone's head")


def encode_cases(
    extractor: Extractor,
    taps: Sequence[Tap],
    cases: Sequence[Case],
    output: Output,
    description: str,
    scale: Scale = PER_FILE,
) -> Examples:
    cache = FeatureCache()

    def encode(rows: range) -> Features:
        pixels = load_checked([cases[row].source for row in rows], extractor.size, scale)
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
    labels, units = output.indices(cases), unit_indices(cases)
    return Examples(features, torch.from_numpy(labels), torch.from_numpy(units), extractor.device)


def _store() -> IO[bytes]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache_folder())  # the system's own may be held in memory


def _read(store: IO[bytes]) -> torch.Tensor:
    if isinstance(store, io.BytesIO):
        return torch.frombuffer(store.getbuffer(), dtype=torch.float32)
    store.flush()
    return torch.from_numpy(np.memmap(store, np.float32, "r+"))
