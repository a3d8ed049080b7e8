"""The features of labelled cases, computed once and held in memory or, if too many, on disk."""

import io
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case, unit_indices
from dubito.data.stratify import stratified_sample
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Extractor, Features
from dubito.encoders.taps import FINAL, Tap
from dubito.heads import views
from dubito.heads.damage import KINDS, damaged_parts, resaved, resaved_name
from dubito.heads.optimisation import Bags, Examples
from dubito.heads.registry import method_named
from dubito.model.inference import usual_batch_size
from dubito.model.inputs import load_checked
from dubito.readers.parts import Reader
from dubito.readers.volumes.volume import evenly
from dubito.storage.settings import Settings
from dubito.support.devices import turn_on
from dubito.support.errors import DubitoError
from dubito.support.files import cache_folder
from dubito.support.launch import is_main_process
from dubito.support.parallel import batches, spread
from dubito.support.progress import progress
from dubito.training.run import Run

_MOST_BYTES_IN_MEMORY = 2**30
_ENOUGH_COPIES = 9000  # images
_ENOUGH_RESAVED = 1000  # images
_COUNTED = 8  # cases
_ROWS_AT_ONCE = 1024


@torch.no_grad()
def measure_widths(extractor: Extractor, taps: Sequence[Tap]) -> dict[str, int]:
    blank = torch.zeros(1, 3, extractor.size, extractor.size, device=extractor.device)
    return {name: values.shape[1] for name, values in extractor(blank, taps).items()}


@dataclass(frozen=True)
class Encoded:
    """Features with no labels, and the cases that they are of."""

    fit: Examples
    fit_cases: Sequence[Case]
    tune: Examples | None
    tune_cases: Sequence[Case]


def encode_run(run: Run, extractor: Extractor, taps: Sequence[Tap]) -> tuple[Encoded, Encoded]:
    """What the heads learn from, and what the backbone's own head does."""

    def encoded(
        read: Sequence[Tap], fit: Sequence[Case], tune: Sequence[Case], copies: bool
    ) -> Encoded:
        encode = partial(run.encode, extractor, read)
        what = "Encoding training images" if copies else "Encoding for the backbone"
        first = encode(fit, what, run.settings, copies)
        held = encode(tune, "Encoding held-out images", run.settings) if tune else None
        return Encoded(first, fit, held, tune)

    whole, count = encoded(taps, run.fit, run.tune, True), run.settings.backbone_images
    if FINAL in taps and whole.fit.damage is None:
        return whole, whole
    return whole, encoded([FINAL], few(run.fit, count), few(run.tune, count // 4), False)


def encode_cases(
    extractor: Extractor,
    taps: Sequence[Tap],
    cases: Sequence[Case],
    description: str,
    settings: Settings,
    with_copies: bool = False,
) -> Examples:
    """Every label is 0. `with_copies`, the damaged copies that the method needs are rows too."""
    damage = KINDS if with_copies and method_named(settings.method).qualities else ()
    cache, seed, reader = FeatureCache(), settings.seed, settings.image_reader()
    batch_size, widths = usual_batch_size(extractor.device), measure_widths(extractor, taps)
    usual = _usual_parts(cases, reader)
    turns = _turns(cases, settings)
    copy_of, kinds = _plan_copies(turns, len(damage), usual, settings.damaged_copies)
    of_resaved = views.resaved_taps(taps) if damage else []
    every = math.ceil(len(cases) * usual / _ENOUGH_RESAVED)
    widths |= {resaved_name(tap.name): widths[tap.name] for tap in of_resaved}

    def rows_of(index: int) -> Iterator[Tensor]:
        parts = load_checked(cases[index], extractor.size, reader)
        for kind in kinds[slice(*np.searchsorted(copy_of, [index, index + 1]))]:
            yield damaged_parts(parts, damage[kind - 1], seed) if kind else parts

    def encode(chosen: range) -> tuple[Features, list[int]]:
        """A row for each part, and how many each case and copy has."""
        rows = [parts for index in chosen for parts in rows_of(index)]
        sizes = [len(parts) for parts in rows]
        own, pixels = slice(*np.searchsorted(copy_of, [chosen.start, chosen.stop])), torch.cat(rows)
        batch = {name: torch.zeros(len(pixels), width) for name, width in widths.items()}

        def fill(which: np.ndarray, read: Sequence[Tap], resave: bool = False) -> None:
            places = torch.from_numpy(np.flatnonzero(np.repeat(which, sizes)))
            for some in filter(len, places.split(batch_size)):
                seen = (
                    torch.stack([resaved(x, seed) for x in pixels[some]])
                    if resave
                    else pixels[some]
                )
                with turn_on(extractor.device):
                    for name, values in extractor.cached(seen, read, cache).items():
                        batch[resaved_name(name) if resave else name][some] = values.cpu()

        fill(kinds[own] == 0, taps)
        fill(kinds[own] > 0, views.reduced(taps))
        if of_resaved:
            fill((kinds[own] == 0) & (copy_of[own] % every == 0), of_resaved, resave=True)
        return batch, sizes

    kept = list(widths) if is_main_process() else []  # it alone fits heads
    on_disk = 4 * usual * len(kinds) * sum(widths.values()) > _MOST_BYTES_IN_MEMORY
    jobs = batches(len(cases), math.ceil(batch_size / usual))
    counts: list[int] = []
    with ExitStack() as stack, progress(description, len(cases), reader.noun) as bar:
        stores = {
            name: stack.enter_context(scratch_file()) if on_disk else io.BytesIO() for name in kept
        }
        for chosen, (batch, sizes) in zip(jobs, spread(encode, jobs), strict=True):
            if (row := _first_not_finite(batch, sizes)) is not None:
                raise _not_finite(cases[copy_of[len(counts) + row]], kinds[len(counts) + row] > 0)
            for name, store in stores.items():
                store.write(batch[name].numpy().tobytes())
            counts += sizes
            bar.update(len(chosen))
        features = {name: _read(store).view(sum(counts), -1) for name, store in stores.items()}
    units, places = torch.from_numpy(unit_indices(cases)[copy_of]), torch.from_numpy(copy_of)
    examples = Examples(features, torch.zeros_like(units), units, extractor.device, places)
    if damage:
        examples = replace(examples, damage=torch.from_numpy(kinds))
    if reader.has_parts:
        bags = Bags.of(features, torch.tensor(counts))
        examples = replace(examples, features=bags.means(), parts=bags)
    return examples


def subset_on_disk(examples: Examples, rows: Tensor) -> Examples:
    """`Examples.subset`, with the features on disk if they are too many to hold."""
    row_bytes = sum(values[0].nbytes for values in examples.features.values())
    if len(rows) * row_bytes <= _MOST_BYTES_IN_MEMORY:
        return examples.subset(rows)
    features = {}
    for name, values in examples.features.items():
        with scratch_file() as store:
            for some in rows.split(_ROWS_AT_ONCE):
                store.write(values[some].numpy().tobytes())
            features[name] = _read(store).view(len(rows), -1)
    return replace(replace(examples, features={}).subset(rows), features=features)


def _first_not_finite(batch: Features, sizes: Sequence[int]) -> int | None:
    """Among cases and copies that have `sizes` parts each."""
    finite = torch.stack([values.isfinite().all(1) for values in batch.values()]).all(0)
    return next((row for row, own in enumerate(finite.split(list(sizes))) if not own.all()), None)


def _not_finite(case: Case, is_copy: bool) -> DubitoError:
    image, remedy = case.path, "Check the encoder, its normalisation and image_size."
    if is_copy:
        image = f"a damaged copy of {image}"
        remedy = "A copy can be flat, or have pixels outside 0 to 1. Use --method multiscale."
    return DubitoError(f"The features of {image} are NaN or infinite. {remedy}")


def _usual_parts(cases: Sequence[Case], reader: Reader) -> float:
    """How many a case has, judged by a few."""
    if not reader.has_parts:
        return 1
    counts = []
    for index in evenly(len(cases), _COUNTED):
        with reader.open(cases[index].source) as parts:
            counts.append(len(parts))
    return sum(counts) / len(counts)


def _turns(cases: Sequence[Case], settings: Settings) -> list[int]:
    """Labelled parts of one case take one turn, so that their copies make copies of the case."""
    names = [case.path if settings.table.case_label else row for row, case in enumerate(cases)]
    turns = {name: turn for turn, name in enumerate(dict.fromkeys(names))}
    return [turns[name] for name in names]


def _plan_copies(
    turns: Sequence[int], kinds: int, parts: float = 1, wanted: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's case, and its kind of damage or 0. In a large set the kinds take turns."""
    cases = len(turns)
    each = min(wanted / cases if wanted else max(_ENOUGH_COPIES / (cases * parts), 1), kinds)
    ends = np.floor(np.arange(cases + 1) * each).astype(np.int64)
    rows = [
        (case, kind)
        for case, (start, stop) in enumerate(ends[turn : turn + 2] for turn in turns)
        for kind in [0, *(1 + turn % kinds for turn in range(start, stop))]
    ]
    copy_of, kind_of = np.array(rows, np.int64).T.copy()
    return copy_of, kind_of


def few(cases: Sequence[Case], count: int) -> list[Case]:
    labels = [case.label for case in cases]
    if not labels:
        return []
    return [cases[row] for row in stratified_sample(labels, max(count, len(set(labels))), 0)]


def scratch_file(buffering: int = -1) -> IO[bytes]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    # The system's own temporary folder may be held in memory.
    return tempfile.TemporaryFile(buffering=buffering, dir=cache_folder())


def _read(store: IO[bytes]) -> torch.Tensor:
    if isinstance(store, io.BytesIO):
        return torch.frombuffer(store.getbuffer(), dtype=torch.float32)
    store.flush()
    return torch.from_numpy(np.memmap(store, np.float32, "r+"))
