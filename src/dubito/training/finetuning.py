"""Training the encoder itself (Eq. 26), in one process or many, with a checkpoint every epoch."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.data.cases import Case
from dubito.data.task import Task
from dubito.encoders.base import EMBEDDING, Encoder
from dubito.encoders.taps import Tap
from dubito.heads.optimisation import Curve
from dubito.model.inference import usual_batch_size
from dubito.model.inputs import load_checked
from dubito.storage.settings import Settings
from dubito.support.devices import training_dtype, turn_on
from dubito.support.errors import DubitoError
from dubito.support.launch import process_count, process_rank
from dubito.support.parallel import batches, gather, join_processes, share_weights, spread
from dubito.support.prefetch import prefetched
from dubito.support.progress import progress
from dubito.training.checkpoints import Checkpoint
from dubito.training.run import Run, seeded

_HEAD_RATE, _CONVOLUTION_RATE, _TRANSFORMER_RATE = 1e-3, 3e-4, 2e-5
_WARM_UP = 0.05


def finetune_encoders(run: Run, encoder: Encoder, taps: Sequence[Tap]) -> list[Encoder]:
    tune = run.tune or run.fit
    job = Finetuning(run.settings, run.task, run.fit, tune, run.workspace, run.device)
    with seeded(run.settings.seed, run.device):
        runs = [job.run(encoder, index) for index in range(1 + max(t.encoder for t in taps))]
    run.curves.extend(curve for _, curve in runs)
    return [tuned for tuned, _ in runs]


def _losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Each case's mean over the outputs. A label that is not known adds nothing."""
    by_output = logits.unflatten(1, (labels.shape[1], -1)).mT
    return F.cross_entropy(by_output, labels, ignore_index=-1, reduction="none").mean(1)


class Classifier(nn.Module):
    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(encoder).cpu()
        blank = torch.zeros(1, 3, encoder.spec.size, encoder.spec.size)
        self.head = nn.Linear(self.encoder(blank, [EMBEDDING])[EMBEDDING].shape[1], classes)
        nn.init.normal_(self.head.weight, std=0.01)  # a loud random head would wreck the encoder
        for parameter in self.parameters():
            parameter.requires_grad_(parameter.is_floating_point())

    def forward(self, pixels: Tensor) -> Tensor:
        if self.encoder.spec.library == "timm" and pixels.device.type != "mps":
            pixels = pixels.contiguous(memory_format=torch.channels_last)  # faster convolutions
        return self.head(self.encoder(pixels, [EMBEDDING])[EMBEDDING])


@dataclass(frozen=True)
class Finetuning:
    settings: Settings
    task: Task
    fit: Sequence[Case]
    tune: Sequence[Case]
    workspace: Path
    device: torch.device

    def run(self, encoder: Encoder, member: int = 0) -> tuple[Encoder, Curve]:
        """A trained copy of `encoder`, from its best held-out epoch. Members differ by seed."""
        torch.manual_seed(self._seed(member))
        network = Classifier(encoder, sum(len(x.classes) for x in self.task.outputs)).to(
            self.device
        )
        optimiser = self._optimiser(network)
        may_underflow = self._half() == torch.float16
        scaler = torch.amp.GradScaler(self.device.type, enabled=may_underflow)
        state = Checkpoint(
            self.workspace / f"encoder-{member}.safetensors", network, optimiser, scaler
        )
        state.resume()
        shared = self._across_processes(network)
        epochs, patience = self.settings.finetune, self.settings.finetuning.patience
        while state.epochs < epochs and state.epochs_since_best < patience:
            torch.manual_seed(self._seed(member, state.epochs, 1 + process_rank()))
            order = np.random.default_rng(self._seed(member, state.epochs)).permutation(
                len(self.fit)
            )
            loss = self._train_epoch(shared, state, order, encoder.spec.size)
            share_weights(network)  # each process has its own batch-norm statistics
            held_out = self._held_out_loss(network.eval())
            if not math.isfinite(loss + held_out):
                raise DubitoError("Fine-tuning diverged. Lower finetuning.learning_rate.")
            state.record(loss, held_out)
        network.load_state_dict(state.best)
        name = f"encoder {member + 1}" if member else "encoder"
        curve = Curve(name=name, train=state.train, held_out=state.held_out)
        return network.encoder.eval().requires_grad_(False), curve

    def _train_epoch(
        self, network: nn.Module, state: Checkpoint, order: np.ndarray, size: int
    ) -> float:
        # Even batches, so that none is too small for batch norm in any process.
        count = math.ceil(len(order) / self.settings.finetuning.batch_size)
        parts = np.array_split(order, max(min(count, len(order) // 2), 1))
        processes = process_count()
        mine = [
            np.resize(p, max(len(p), 2 * processes))[process_rank() :: processes] for p in parts
        ]
        augment = _augmentation(size) if self.settings.finetuning.augment else None
        total, epoch, epochs = 0.0, state.epochs, self.settings.finetune
        loaded = prefetched(
            lambda rows: self._load([self.fit[row] for row in rows], size),
            mine,
            threads=1 if self.device.type == "cpu" else 4,
        )
        half = self._half()
        network.train()
        with progress(f"Fine-tuning, epoch {epoch + 1} of {epochs}", len(order)) as bar:
            for step, (pixels, labels) in enumerate(loaded):
                if augment is not None:
                    pixels = torch.stack([augment(image) for image in pixels])
                done = (epoch + (step + 0.5) / len(parts)) / epochs
                schedule = min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
                for group in state.optimiser.param_groups:
                    group["lr"] = group["peak"] * schedule
                with torch.autocast(self.device.type, half, enabled=half is not None):
                    loss = _losses(network(pixels.to(self.device)), labels.to(self.device)).mean()
                state.scaler.scale(loss).backward()
                state.scaler.step(state.optimiser)
                state.scaler.update()
                state.optimiser.zero_grad()
                total += loss.item() / len(parts)
                bar.update(len(parts[step]))
        return sum(gather(total)) / processes

    def _half(self) -> torch.dtype | None:
        return None if self.settings.precision == "float32" else training_dtype(self.device)

    def _held_out_loss(self, network: Classifier) -> float:
        @torch.no_grad()
        def loss(rows: range) -> float:
            pixels, labels = self._load([self.tune[row] for row in rows], network.encoder.spec.size)
            with turn_on(self.device):
                logits = network(pixels.to(self.device)).cpu()
            return _losses(logits, labels).sum().item()

        jobs = batches(len(self.tune), usual_batch_size(self.device))
        return sum(spread(loss, jobs)) / len(self.tune)

    def _load(self, cases: Sequence[Case], size: int) -> tuple[Tensor, Tensor]:
        """The encoder learns from one part of each case: the one that its digest picks."""
        reader, pixels = self.settings.image_reader(), torch.empty(len(cases), 3, size, size)
        for row, case in enumerate(cases):
            parts = load_checked(case, size, reader)
            pixels[row] = parts[int(case.digest or "0", 16) % len(parts)]
        return pixels, torch.from_numpy(self.task.indices(cases))

    def _optimiser(self, network: Classifier) -> torch.optim.Optimizer:
        has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
        usual = _CONVOLUTION_RATE if has_batch_norm else _TRANSFORMER_RATE
        rate = self.settings.finetuning.learning_rate or usual
        groups = [
            {"params": network.encoder.parameters(), "peak": rate},
            {"params": network.head.parameters(), "peak": _HEAD_RATE},
        ]
        return torch.optim.AdamW(groups, weight_decay=0.05)

    def _across_processes(self, network: nn.Module) -> nn.Module:
        if process_count() == 1:
            return network
        join_processes()
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)

    def _seed(self, *place: int) -> int:
        """Each epoch has its own stream, so a resumed run draws what an unbroken one would."""
        entropy = [self.settings.seed, len(place), *place]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def _augmentation(size: int) -> Callable[[Tensor], Tensor]:
    from torchvision.transforms import v2

    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale=(0.6, 1.0)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(brightness=0.3, contrast=0.3, saturation=0.2),
            v2.RandomApply([v2.GaussianBlur(9, sigma=(0.1, 2.0))], 0.25),
            v2.RandomApply([v2.GaussianNoise(sigma=0.1)], 0.25),
        ]
    )
