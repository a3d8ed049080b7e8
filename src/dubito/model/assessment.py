"""What a network makes of some cases, for one output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.decision.evidence import Evidence
from dubito.heads.base import Proof
from dubito.uncertainty import measures
from dubito.uncertainty.samples import Samples


@dataclass(frozen=True)
class Assessment:
    """What a predictor makes of N cases, on the CPU. A case with no score is NaN throughout."""

    samples: Samples
    predicted: Tensor  # (N,) class indices, -1 where there is no score
    atypicality: Tensor  # (N,)
    bands: Tensor  # (N,) of image quality; 0 where that is not graded
    proof: Proof | None = None
    deciding: Tensor | None = None  # (N,) each case's worst part, where that decides

    @classmethod
    def concatenate(cls, parts: Sequence["Assessment"]) -> "Assessment":
        proofs = [part.proof for part in parts if part.proof]
        deciding = [part.deciding for part in parts if part.deciding is not None]
        return cls(
            Samples.concatenate([part.samples for part in parts]),
            torch.cat([part.predicted for part in parts]),
            torch.cat([part.atypicality for part in parts]),
            torch.cat([part.bands for part in parts]),
            Proof(*map(torch.cat, zip(*proofs, strict=True))) if proofs else None,
            torch.cat(deciding) if deciding else None,
        )

    def shifted(self, shift: Tensor, by_median: bool) -> "Assessment":
        """With `shift` (N, C) added to the logits, and the predictions that follow."""
        samples = self.samples.shifted(shift)
        predicted = samples.answer(by_median).masked_fill(self.predicted < 0, -1)
        return replace(self, samples=samples, predicted=predicted)

    def __getitem__(self, cases: slice | Tensor | np.ndarray | list[int]) -> "Assessment":
        cases = torch.from_numpy(cases) if isinstance(cases, np.ndarray) else cases
        proof = self.proof and Proof(*(values[cases] for values in self.proof))
        samples, predicted = self.samples[cases], self.predicted[cases]
        deciding = None if self.deciding is None else self.deciding[cases]
        return Assessment(
            samples, predicted, self.atypicality[cases], self.bands[cases], proof, deciding
        )

    def called(self, predicted: np.ndarray) -> "Assessment":
        return replace(self, predicted=torch.from_numpy(predicted))

    def without(self, mask: Tensor | np.ndarray) -> "Assessment":
        """The same, less the scores of the cases in a mask."""
        cases = torch.as_tensor(mask)

        def blank(values: Tensor) -> Tensor:
            return values.masked_fill(cases.view(-1, *[1] * (values.ndim - 1)), torch.nan)

        predicted = self.predicted.masked_fill(cases, -1)
        proof = self.proof and Proof(blank(self.proof.radius), self.proof.enough & ~cases)
        samples, atypicality = self.samples.map(blank), blank(self.atypicality)
        return Assessment(samples, predicted, atypicality, self.bands, proof, self.deciding)

    def evidence(self) -> Evidence:
        samples = self.samples.map(Tensor.double)
        doubt = measures.doubt(samples, self.predicted)
        if self.proof:  # no rule accepts NaN, so every rule is certified as refusing the unproved
            doubt = doubt.where(self.proof.enough, torch.nan)
        return Evidence(
            probabilities=F.normalize(samples.mixture, p=1).numpy(),
            predicted=self.predicted.numpy(),
            doubt=doubt.numpy(),
            atypicality=self.atypicality.double().numpy(),
            bands=self.bands.numpy(),
        )

    def uncertainty(self) -> dict[str, np.ndarray]:
        columns = measures.as_columns(self.samples.map(Tensor.double))
        columns |= {"radius": self.proof.radius} if self.proof else {}
        return {name: values.numpy() for name, values in columns.items()}

    def members(self) -> np.ndarray:
        return self.samples.probabilities.numpy()
