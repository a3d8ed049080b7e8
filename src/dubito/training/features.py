"""The features of labelled cases, computed once and held in memory or, if too many, on disk."""

import io
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise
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
from dubito.methods.base import Method
from dubito.methods.damage import damaged
from dubito.methods.optimisation import Curve, Examples, Lesson
from dubito.methods.registry import method_named
from dubito.model.inference import usual_batch_size
from dubito.model.inputs import load_checked
from dubito.storage.settings import Settings
from dubito.support.devices import turn_on
from dubito.support.launch import is_main_process
from dubito.support.locations import cache_folder
from dubito.support.parallel import batches, share, spread
from dubito.support.progress import progress
from dubito.training.heads import seeded

_MOST_BYTES_IN_MEMORY = 2**30
_ENOUGH_COPIES = 9000
_PILOT = 640  # cases


@torch.no_grad()
def measure_widths(extractor: Extractor, taps: Sequence[Tap]) -> dict[str, int]:
    blank = torch.zeros(1, 3, extractor.size, extractor.size, device=extractor.device)
    return {name: values.shape[1] for name, values in extractor(blank, taps).items()}


def choose_taps(
    extractor: Extractor,
    taps: Sequence[Tap],
    fit: Sequence[Case],
    output: Output,
    settings: Settings,
) -> list[Tap]:
    """Those of the plan that the method finds worth their cost, on a sample of the cases."""
    method, options = method_named(settings.method), settings.method_options()
    if not method.has_choice(options):
        return list(taps)
    # The backbone's head needs some of these same passes, and will find them in the cache.
    pilot = encode_cases(
        extractor, [*taps, FINAL], _few(fit, _PILOT), output, "Choosing views", settings
    )
    with seeded(settings.seed, extractor.device):
        return share(method.choose(taps, pilot, options) if is_main_process() else [])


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

    def lesson(first: Examples, taps: Sequence[Tap], tune: Sequence[Case]) -> Lesson:
        if not tune:  # the training cases stand in
            return Lesson(first, first, workspace, curves)
        held = encode_cases(extractor, taps, tune, output, "Encoding held-out images", settings)
        return Lesson(first, held, workspace, curves)

    first = encode_cases(
        extractor, taps, fit, output, "Encoding training images", settings, with_copies=True
    )
    whole, count = lesson(first, taps, tune), settings.backbone_images
    if FINAL in taps and first.damage is None:
        return whole, whole
    few = encode_cases(
        extractor, [FINAL], _few(fit, count), output, "Encoding for the backbone", settings
    )
    return whole, lesson(few, [FINAL], _few(tune, count // 4))


def encode_cases(
    extractor: Extractor,
    taps: Sequence[Tap],
    cases: Sequence[Case],
    output: Output,
    description: str,
    settings: Settings,
    with_copies: bool = False,
) -> Examples:
    """`with_copies`, the damaged copies that the method learns from are rows too."""
    method = method_named(settings.method) if with_copies else Method
    cache, seed = FeatureCache(), settings.seed
    copy_of, kinds = _plan_copies(len(cases), len(method.copies))
    widths = measure_widths(extractor, taps)

    def encode(chosen: range) -> Features:
        pixels = load_checked(
            [cases[index].source for index in chosen], extractor.size, settings.intensity
        )
        rows = slice(*np.searchsorted(copy_of, [chosen.start, chosen.stop]))
        is_copy = torch.from_numpy(kinds[rows] > 0)
        copies = [
            damaged(pixels[index - chosen.start], method.copies[kind - 1], seed)
            for index, kind in zip(copy_of[rows], kinds[rows], strict=True)
            if kind
        ]
        batch = {name: torch.zeros(len(is_copy), width) for name, width in widths.items()}
        with turn_on(extractor.device):
            for name, values in extractor.cached(pixels, taps, cache).items():
                batch[name][~is_copy] = values.cpu()
            if copies:
                found = extractor.cached(torch.stack(copies), method.for_copies(taps), cache)
                for name, values in found.items():
                    batch[name][is_copy] = values.cpu()
        return batch

    kept = list(widths) if is_main_process() else []  # it alone fits heads
    on_disk = 4 * len(kinds) * sum(widths.values()) > _MOST_BYTES_IN_MEMORY
    jobs = batches(len(cases), usual_batch_size(extractor.device))
    with ExitStack() as stack, progress(description, len(cases)) as bar:
        stores = {name: stack.enter_context(_store()) if on_disk else io.BytesIO() for name in kept}
        for chosen, batch in zip(jobs, spread(encode, jobs), strict=True):
            for name, store in stores.items():
                store.write(batch[name].numpy().tobytes())
            bar.update(len(chosen))
        features = {name: _read(store).view(len(kinds), -1) for name, store in stores.items()}
    labels, units = (
        torch.from_numpy(x[copy_of]) for x in (output.indices(cases), unit_indices(cases))
    )
    if not method.copies:
        return Examples(features, labels, units, extractor.device)
    return Examples(
        features, labels, units, extractor.device, *map(torch.from_numpy, (copy_of, kinds))
    )


def _plan_copies(cases: int, kinds: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's case, and its kind of damage or 0. In a large set the kinds take turns."""
    each = min(max(_ENOUGH_COPIES / cases, 1), kinds)
    ends = np.floor(np.arange(cases + 1) * each).astype(np.int64)
    rows = [
        (case, kind)
        for case, (start, stop) in enumerate(pairwise(ends))
        for kind in [0, *(1 + turn % kinds for turn in range(start, stop))]
    ]
    copy_of, kind_of = np.array(rows, np.int64).T.copy()
    return copy_of, kind_of


def _few(cases: Sequence[Case], count: int) -> list[Case]:
    labels = [case.label for case in cases]
    return [cases[row] for row in stratified_sample(labels, max(count, len(set(labels))), 0)]


def _store() -> IO[bytes]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=cache_folder())  # the system's own may be held in memory


def _read(store: IO[bytes]) -> torch.Tensor:
    if isinstance(store, io.BytesIO):
        return torch.frombuffer(store.getbuffer(), dtype=torch.float32)
    store.flush()
    return torch.from_numpy(np.memmap(store, np.float32, "r+"))
