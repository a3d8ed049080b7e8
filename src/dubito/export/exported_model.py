"""An exported folder, answering `predict` and `serve` as a `Model` does, without PyTorch."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from dubito.data.cases import Case
from dubito.decision.reasons import TOO_LARGE, Reason, Referral
from dubito.export.manifest import GRAPH, ExportSettings, Manifest
from dubito.export.session import GraphScores, Session
from dubito.model.deployed import Batch, Deployed
from dubito.model.predictions import Predictions
from dubito.model.repeats import Identity, sketches_of
from dubito.readers.parts import Reader
from dubito.support.errors import UnreadableImageError
from dubito.support.prefetch import prefetched
from dubito.support.progress import progress

logger = logging.getLogger(__name__)

_BATCH_SIZE = 4


@dataclass(frozen=True, repr=False, eq=False)
class ExportedModel(Deployed):
    record: Manifest
    reader: Reader
    session: Session
    _site: str | None = None
    _on_drift: str | None = None

    @classmethod
    def open(cls, folder: Path, quick_start: bool = False) -> Self:
        manifest = Manifest.read(folder)
        for warning in manifest.outdated_rules():
            logger.warning("%s Then export it again.", warning)
        reader = Reader(scale=manifest.settings.intensity)
        return cls(manifest, reader, Session(folder / GRAPH, quick_start))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    @property
    def settings(self) -> ExportSettings:
        return self.record.settings

    @property
    def guarantee(self) -> str:
        return self.record.guarantee(self._site)

    def stream_showing(
        self, cases: Sequence[Case], show: None, batch_size: int | None = None
    ) -> Iterator[Predictions]:
        """Each case as it is decided by itself."""
        size = batch_size or _BATCH_SIZE
        batches = [slice(start, start + size) for start in range(0, len(cases), size)]
        sites, loaded = self.sites_of(cases), prefetched(self._load, (cases[x] for x in batches), 1)
        with progress("Predicting", len(cases)) as bar:
            for own, (pixels, failures) in zip(batches, loaded, strict=True):
                scores = GraphScores(self.session(pixels=pixels))
                for row in np.flatnonzero(~np.isfinite(scores.outputs["probabilities"]).all(1)):
                    failures[row] = failures[row] or TOO_LARGE
                identities = [
                    Identity.of(case, sketches_of([image.transpose(1, 2, 0)]))
                    for image, case in zip(pixels, cases[own], strict=True)
                ]
                bar.update(len(pixels))
                yield self._decide(
                    Batch(cases[own], sites[own], failures, identities, {}), [scores]
                )

    def _load(self, cases: Sequence[Case]) -> tuple[np.ndarray, list[Referral | None]]:
        """An unreadable image is left black."""
        size = self.record.image_size
        pixels = np.zeros((len(cases), 3, size, size), np.float32)
        failures: list[Referral | None] = [None] * len(cases)
        for row, case in enumerate(cases):
            try:
                pixels[row] = self.reader.load(case.source, size)[0].transpose(2, 0, 1)
            except UnreadableImageError as error:
                failures[row] = Referral(Reason.UNREADABLE, error.cause)
        return pixels, failures
