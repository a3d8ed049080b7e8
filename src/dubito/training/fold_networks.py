"""One candidate, fine-tuned once for each fold, so that every case has a network blind to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.encoders.base import Encoder
from dubito.encoders.features import Extractor
from dubito.encoders.taps import FINAL, Tap
from dubito.encoders.tuned import Classifier, TunedEncoder
from dubito.heads.damage import KINDS, damaged_parts
from dubito.heads.optimisation import Bags, Examples
from dubito.model.inference import usual_batch_size
from dubito.model.inputs import load_checked
from dubito.storage.plan import Candidate
from dubito.support.devices import turn_on
from dubito.support.memory import return_freed_memory
from dubito.support.parallel import batches, spread
from dubito.support.progress import progress
from dubito.training.candidates import recipe_for, shared_blocks
from dubito.training.features import Encoded
from dubito.training.finetuning import DivergedError, Finetuning

NETWORKS = 3


@dataclass(eq=False)
class TunedFolds:
    job: Finetuning
    candidate: Candidate
    pretrained: Encoder
    folds: np.ndarray  # of each fit case
    networks: list[Classifier] = field(default_factory=list)
    _scored: dict[tuple[int, int], Tensor] = field(default_factory=dict)  # by case and damage
    _of_tune: list[Tensor] = field(default_factory=list)

    def seconds_for_one(self) -> float:
        recipe = recipe_for(self.candidate, self.pretrained)
        return self.job.seconds(self.pretrained, recipe, int((self.folds > 0).sum()))

    def train_next(self) -> None:
        fold, recipe = len(self.networks), recipe_for(self.candidate, self.pretrained)
        name = f"{self.candidate} ({fold + 1} of {NETWORKS})"
        rows = np.flatnonzero(self.folds != fold)
        self.networks.append(self.job.train(name, self.pretrained, recipe, rows)[0])

    def encoder(self, networks: Sequence[Classifier]) -> TunedEncoder:
        return TunedEncoder.of(networks, shared_blocks(self.candidate))

    def trial_logits(self) -> np.ndarray:
        """(cases, logits) of the first fold, as the mean over each case's parts."""
        cases = np.flatnonzero(self.folds == 0)
        found = self._blind(cases, np.zeros_like(cases))
        return torch.stack([parts.mean(0) for parts in found]).numpy()

    def finish(self, features: Encoded) -> None:
        """Train the other networks, and score every row of `features`."""
        while len(self.networks) < NETWORKS:
            self.train_next()
        self._blind(features.fit.cases.numpy(), features.fit.kinds.numpy())
        self._of_tune = self._logits(self.networks, [(case, 0) for case in features.tune_cases])

    def added_to(self, features: Encoded, tap: Tap) -> Encoded:
        """After `finish`. For a fit case, its blind network stands in for each of the three."""
        rows = features.fit
        blind = [x.repeat(1, NETWORKS) for x in self._blind(rows.cases.numpy(), rows.kinds.numpy())]
        tune = features.tune and _with_feature(features.tune, tap.name, self._of_tune)
        return replace(features, fit=_with_feature(rows, tap.name, blind), tune=tune)

    def _blind(self, cases: np.ndarray, kinds: np.ndarray) -> list[Tensor]:
        """For each of these cases with that kind of damage, the logits of its parts."""
        wanted = list(zip(cases.tolist(), kinds.tolist(), strict=True))
        for fold, network in enumerate(self.networks):
            lacking = sorted(x for x in wanted - self._scored.keys() if self.folds[x[0]] == fold)
            rows = [(self.job.run.fit[case], kind) for case, kind in lacking]
            self._scored |= zip(lacking, self._logits([network], rows), strict=True)
        return [self._scored[row] for row in wanted]

    def _logits(self, networks: Sequence[Classifier], rows: list[tuple[Case, int]]) -> list[Tensor]:
        settings, device, size = self.job.run.settings, self.job.run.device, self.job.store.size
        extractor = Extractor([self.encoder(networks)], settings.precision).to(device)
        reader, batch_size = settings.image_reader(), usual_batch_size(device)

        def load(case: Case, kind: int) -> Tensor:
            parts = load_checked(case, size, reader)
            return damaged_parts(parts, KINDS[kind - 1], settings.seed) if kind else parts

        @torch.no_grad()
        def score(some: range) -> Sequence[Tensor]:
            cases = [load(*rows[row]) for row in some]
            with turn_on(device):
                groups = torch.cat(cases).split(batch_size)
                logits = torch.cat(
                    [extractor(x.to(device), [FINAL])[FINAL.name].cpu() for x in groups]
                )
            return logits.split([len(parts) for parts in cases])

        return_freed_memory()  # or the other threads would add theirs to it
        found: list[Tensor] = []
        with progress(f"Scoring with {self.candidate}", len(rows), reader.noun) as bar:
            for some in spread(score, batches(len(rows), 1 if reader.has_parts else batch_size)):
                found += some
                bar.update(len(some))
        if not all(logits.isfinite().all() for logits in found):  # here, every process sees it
            raise DivergedError
        return found


def _with_feature(examples: Examples, name: str, rows: Sequence[Tensor]) -> Examples:
    """`rows` hold the values of each row's parts."""
    means = torch.stack([parts.mean(0) for parts in rows])
    examples = replace(examples, features=examples.features | {name: means})
    if (bags := examples.parts) is None:
        return examples
    places = bags.rows()
    values = means.new_zeros(int(places.max()) + 1, means.shape[1])
    values[places] = torch.cat(list(rows))
    return replace(examples, parts=Bags(bags.features | {name: values}, bags.starts, bags.sizes))
