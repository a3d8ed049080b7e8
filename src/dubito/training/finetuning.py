"""Training an encoder itself, in one process or many, with a checkpoint after every epoch."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dubito.encoders.base import Encoder
from dubito.encoders.features import fingerprint
from dubito.encoders.resizing import resize
from dubito.encoders.taps import Tap
from dubito.encoders.tuned import Classifier
from dubito.heads.optimisation import Curve
from dubito.model.inference import usual_batch_size
from dubito.readers.volumes.volume import evenly
from dubito.support.devices import training_dtype, turn_on
from dubito.support.errors import DubitoError
from dubito.support.launch import process_count, process_rank
from dubito.support.memory import return_freed_memory
from dubito.support.parallel import batches, gather, join_processes, share_weights, spread
from dubito.support.prefetch import prefetched
from dubito.support.progress import progress
from dubito.training.augmentation import (
    augmented,
    has_right_way_up,
    sometimes_damaged,
)
from dubito.training.checkpoints import Checkpoint
from dubito.training.keys import digest, key_of
from dubito.training.learner import Batch, Learner, Recipe
from dubito.training.muon import Muon
from dubito.training.objective import Objective
from dubito.training.pixel_store import PixelStore, pixel_store
from dubito.training.run import Run, seeded

_WARM_UP, _LONGEST_GRADIENT = 0.05, 2.0
_MOST_PARTS = 4  # of a case in one step, drawn anew in each epoch
_MOST_PIXELS = 64 * 224**2  # in one step, with which ResNet-18 stays well under 4 GB
_LOOKED_AT = 300  # cases, to see their number of parts and whether they have a right way up


class DivergedError(DubitoError):
    def __str__(self) -> str:
        return (
            "Fine-tuning diverged: its numbers became infinite. "
            "Try a lower rate, such as --set finetuning.learning_rate=1e-5."
        )


def finetune_encoders(run: Run, encoder: Encoder, taps: Sequence[Tap]) -> list[Encoder]:
    """What `--finetune EPOCHS` asks for (Eq. 26): the encoder learns from all the fit cases."""
    recipe = Recipe(run.settings.finetune or 0, run.settings.finetuning.augment)
    fit, tune = np.split(np.arange(len(run.fit) + len(run.tune)), [len(run.fit)])
    tuned = []
    with finetuning(run, encoder.spec.size) as job:
        for member in range(1 + max(tap.encoder for tap in taps)):
            name = f"encoder {member + 1}" if member else "encoder"
            network, curve = job.train(name, encoder, recipe, fit, tune if len(tune) else fit)
            run.curves.append(curve)
            tuned.append(network.encoder)
    return tuned


@contextmanager
def finetuning(run: Run, size: int) -> Iterator["Finetuning"]:
    cases, reader = [*run.fit, *run.tune], run.settings.image_reader()
    with pixel_store(cases, size, reader) as store, seeded(run.settings.seed, run.device):
        yield Finetuning(run, store)


@dataclass(frozen=True)
class Finetuning:
    """Rows are places among the run's fit cases, and then its tuning cases."""

    run: Run
    store: PixelStore

    def train(
        self,
        name: str,
        encoder: Encoder,
        recipe: Recipe,
        rows: np.ndarray,
        held_out: np.ndarray | None = None,
    ) -> tuple[Classifier, Curve]:
        """A trained copy of `encoder`: from its best epoch on `held_out`, or else its last."""
        torch.manual_seed(self._seed(name))
        network = self._learner(encoder, recipe)
        scaler = torch.amp.GradScaler(self.run.device.type, enabled=self._half == torch.float16)
        path = self._checkpoint_file(name, encoder, recipe, rows)
        optimiser = Muon(network.groups(self.run.settings.finetuning.learning_rate), self._half)
        state = Checkpoint(path, network, optimiser, scaler)
        state.resume()
        objective = Objective(self.run.task, self.labels[rows])
        shared, patience = _across_processes(network), self.run.settings.finetuning.patience
        with progress(f"Fine-tuning {name}", recipe.epochs * len(rows)) as bar:
            bar.update(state.epochs * len(rows))
            while state.epochs < recipe.epochs and state.epochs_since_best < patience:
                return_freed_memory()
                torch.manual_seed(self._seed(name, state.epochs, 1 + process_rank()))
                random = np.random.default_rng(self._seed(name, state.epochs))
                jobs = self._batches(rows[objective.draw(random)], recipe, random)
                losses, steps = [], self._steps(shared, state, recipe, objective, jobs)
                for loss, some in zip(steps, np.array_split(rows, len(jobs)), strict=True):
                    losses.append(loss)
                    bar.update(len(some))
                share_weights(network)  # each process has its own batch-norm statistics
                mean = float(np.mean(gather(losses)))
                held = None if held_out is None else self._loss(network.eval(), objective, held_out)
                if not math.isfinite(mean + (held or 0)):
                    raise DivergedError
                state.record(mean, held)
        state.restore_best()
        curve = Curve(name=name, train=state.train, held_out=state.held_out)
        return network.finished(), curve

    def seconds(self, encoder: Encoder, recipe: Recipe, cases: int) -> float:
        """About how long `train` would take, from a few steps that need no other process."""
        network, device = self._learner(encoder, recipe), self.run.device
        rows, random = np.arange(min(self._batch_size(recipe), cases)), np.random.default_rng(0)
        ends = []
        for share in [recipe.shares[0], *recipe.shares]:  # the first step is always slow
            return_freed_memory()
            batch = Batch(*(x.to(device) for x in self._load(rows, random, recipe)))
            with torch.autocast(device.type, self._half, enabled=self._half is not None):
                loss = network(batch, share).mean()
            loss.backward()
            loss.item()  # waits for a GPU
            ends.append(time.perf_counter())
        return float(np.diff(ends).mean()) / len(rows) * cases * recipe.epochs / process_count()

    def _checkpoint_file(
        self, name: str, encoder: Encoder, recipe: Recipe, rows: np.ndarray
    ) -> Path:
        """With other patient ids, the same images fall into other folds, and so get another."""
        data = key_of(self.store.cases), self.labels.tolist(), rows.tolist()
        key = digest(name, fingerprint(encoder), repr(recipe), *data)
        return self.run.workspace / f"network-{key}.safetensors"

    def _batch_size(self, recipe: Recipe) -> int:
        asked = self.run.settings.finetuning.batch_size
        fitting = max(_MOST_PIXELS // self._pixels_of_a_case, 2) if recipe.spares_memory else asked
        return min(asked, recipe.largest_batch or asked, fitting)

    @cached_property
    def _pixels_of_a_case(self) -> int:
        parts = max(len(self.store.parts(x)) for x in evenly(len(self.run.fit), _LOOKED_AT))
        return min(parts, _MOST_PARTS) * self.store.size**2

    def _learner(self, encoder: Encoder, recipe: Recipe) -> Learner:
        logits = sum(len(output.classes) for output in self.run.task.outputs)
        return Learner(encoder, logits, recipe).to(self.run.device)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.run.task.indices(self.store.cases)

    @cached_property
    def upright(self) -> bool:
        some = evenly(len(self.run.fit), _LOOKED_AT)
        return has_right_way_up(torch.stack([resize(self.store.parts(x)[0], 28) for x in some]))

    def _batches(
        self, order: np.ndarray, recipe: Recipe, random: np.random.Generator
    ) -> list[tuple[np.ndarray, np.random.Generator]]:
        """This process's share. They are even, so that none is too small for batch norm."""
        count = max(min(math.ceil(len(order) / self._batch_size(recipe)), len(order) // 2), 1)
        processes, rank = process_count(), process_rank()
        return [
            (np.resize(rows, max(len(rows), 2 * processes))[rank::processes], own)
            for rows, own in zip(
                np.array_split(order, count),
                random.spawn(processes)[rank].spawn(count),
                strict=True,
            )
        ]

    def _steps(
        self,
        network: nn.Module,
        state: Checkpoint,
        recipe: Recipe,
        objective: Objective,
        jobs: Sequence[tuple[np.ndarray, np.random.Generator]],
    ) -> Iterator[float]:
        """One epoch, with the loss of each step."""
        device, optimiser, scaler = self.run.device, state.optimiser, state.scaler
        threads = 1 if device.type == "cpu" else min(torch.get_num_threads(), 8)
        network.train()
        for step, batch in enumerate(prefetched(lambda x: self._load(*x, recipe), jobs, threads)):
            done = (state.epochs + (step + 0.5) / len(jobs)) / recipe.epochs
            schedule = min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * schedule
            batch = Batch(*(x.to(device) for x in batch))
            with torch.autocast(device.type, self._half, enabled=self._half is not None):
                logits = network(batch, recipe.shares[int(done * len(recipe.shares))])
            loss = objective.of_drawn(logits, batch.labels).mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(network.parameters(), _LONGEST_GRADIENT)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
            yield loss.item()

    def _load(self, rows: np.ndarray, random: np.random.Generator, recipe: Recipe | None) -> Batch:
        cases, orientations = [], torch.zeros(len(rows), dtype=torch.long)
        for place, row in enumerate(rows):
            parts = self.store.parts(row)
            parts = parts[random.permutation(len(parts))[:_MOST_PARTS]]
            if recipe and recipe.augment:
                parts, orientations[place] = augmented(parts, self.upright, random)
                parts = sometimes_damaged(parts, random)
            cases.append(parts)
        sizes = torch.tensor([len(parts) for parts in cases])
        return Batch(torch.cat(cases), sizes, orientations, torch.from_numpy(self.labels[rows]))

    def _loss(self, network: Learner, objective: Objective, rows: np.ndarray) -> float:
        @torch.no_grad()
        def total(some: range) -> float:
            batch = self._load(rows[some], np.random.default_rng(some.start), None)
            with turn_on(self.run.device):
                logits = network(Batch(*(x.to(self.run.device) for x in batch))).cpu()
            return objective(logits, batch.labels).sum().item()

        return sum(spread(total, batches(len(rows), usual_batch_size(self.run.device)))) / len(rows)

    @property
    def _half(self) -> torch.dtype | None:
        precision = self.run.settings.precision
        return None if precision == "float32" else training_dtype(self.run.device)

    def _seed(self, name: str, *place: int) -> int:
        """Each epoch has its own stream, so a resumed run draws what an unbroken one would."""
        entropy = [self.run.settings.seed, len(place), *place, *name.encode()]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def _across_processes(network: nn.Module) -> nn.Module:
    if process_count() == 1:
        return network
    join_processes()
    return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)
