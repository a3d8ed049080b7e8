"""The network as deployed: pixels to features, and features to `Samples`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.decision.evidence import Evidence
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Extractor, Features
from dubito.encoders.taps import FINAL
from dubito.methods.base import Method, Proof
from dubito.methods.layers import Members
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

    @classmethod
    def concatenate(cls, parts: Sequence["Assessment"]) -> "Assessment":
        proofs = [part.proof for part in parts if part.proof]
        return cls(
            Samples.concatenate([part.samples for part in parts]),
            torch.cat([part.predicted for part in parts]),
            torch.cat([part.atypicality for part in parts]),
            torch.cat([part.bands for part in parts]),
            Proof(*map(torch.cat, zip(*proofs, strict=True))) if proofs else None,
        )

    @classmethod
    def interleave(cls, outputs: Sequence["Assessment"]) -> "Assessment":
        """Case by case, each with a row for every output."""
        if len(outputs) == 1:
            return outputs[0]
        joined = cls.concatenate(outputs)
        return joined[torch.arange(len(joined.predicted)).view(len(outputs), -1).T.flatten()]

    def shifted(self, shift: Tensor) -> "Assessment":
        """With `shift` (N, C) added to the logits, and the predictions that follow."""
        samples = self.samples.shifted(shift)
        predicted = samples.mixture.argmax(-1).masked_fill(self.predicted < 0, -1)
        return replace(self, samples=samples, predicted=predicted)

    def __getitem__(self, cases: slice | Tensor | np.ndarray | list[int]) -> "Assessment":
        cases = torch.from_numpy(cases) if isinstance(cases, np.ndarray) else cases
        proof = self.proof and Proof(*(values[cases] for values in self.proof))
        samples, predicted = self.samples[cases], self.predicted[cases]
        return Assessment(samples, predicted, self.atypicality[cases], self.bands[cases], proof)

    def called(self, predicted: np.ndarray) -> "Assessment":
        return replace(self, predicted=torch.from_numpy(predicted))

    def without(self, mask: Tensor | np.ndarray) -> "Assessment":
        """The same, less the scores of the cases in a mask."""
        cases = torch.as_tensor(mask)

        def blank(values: Tensor) -> Tensor:
            return values.masked_fill(cases.view(-1, *[1] * (values.ndim - 1)), torch.nan)

        predicted = self.predicted.masked_fill(cases, -1)
        proof = self.proof and Proof(blank(self.proof.radius), self.proof.enough & ~cases)
        return Assessment(
            self.samples.map(blank), predicted, blank(self.atypicality), self.bands, proof
        )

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


class Predictor(nn.Module):
    """Differentiable in its 0..1 pixels (N, 3, size, size), so attacks meet what is deployed.

    A model of findings has a method for each. Its assessments hold a row for each case and finding.
    """

    def __init__(
        self, extractor: Extractor, method: Method, *others: Method, site: str | None = None
    ) -> None:
        super().__init__()
        self.extractor, self.method, self.others = extractor, method, Members[Method](others)
        self.site = site  # whose corrections apply, if `adapt` made any

    def at_site(self, site: str | None) -> "Predictor":
        return self if site == self.site else self._of(self.methods, site)

    def of_output(self, index: int) -> "Predictor":
        return self._of([self.methods[index]], self.site)

    def heads_at(self, site: str | None) -> list[nn.Module | None]:
        return [method.site_heads.of(site) for method in self.methods]

    def with_heads(self, heads: Mapping[str | None, Sequence[nn.Module | None]]) -> "Predictor":
        """With these sites' corrections, one for each output, and no others."""
        methods = [
            method.with_heads({site: own[index] for site, own in heads.items()})
            for index, method in enumerate(self.methods)
        ]
        return self._of(methods, self.site)

    def _of(self, methods: Sequence[Method], site: str | None) -> "Predictor":
        return Predictor(self.extractor, *methods, site=site)

    @property
    def methods(self) -> list[Method]:
        return [self.method, *self.others]

    @property
    def size(self) -> int:
        return self.extractor.size

    @property
    def device(self) -> torch.device:
        return self.extractor.device

    def saved_weights(self) -> dict[str, Tensor]:
        tensors = self.method.state_dict(prefix="method.")
        for index, method in enumerate(self.others, 1):
            borrows = method.typicality is self.method.typicality
            for key, x in method.state_dict().items():
                if key.split(".")[0] not in method.label_free:
                    tensors[f"finding.{index}.{key}"] = x
                elif not borrows:  # it may share them with others, and a file cannot
                    tensors[f"finding.{index}.{key}"] = x.clone()
        for index, encoder in enumerate(self.extractor.encoders):
            tensors |= {f"encoder.{index}.{k}": x for k, x in encoder.saved_weights().items()}
            if encoder.spec.library == "custom":
                tensors[f"signature.{index}"] = encoder.signature()
        return tensors

    def features(self, pixels: Tensor, cache: FeatureCache | None = None) -> Features:
        taps = self.method.blueprint.taps
        if cache is None:
            return self.extractor(pixels.to(self.device), taps)
        return self.extractor.cached(pixels.cpu(), taps, cache)

    def forward(self, pixels: Tensor) -> Samples:
        return self.method(self.features(pixels), self.site)

    def backbone_logits(self, pixels: Tensor) -> Tensor:
        """The encoder's own linear head (N, C), which the transfer threat attacks."""
        embedding = self.extractor(pixels.to(self.device), [FINAL])[FINAL.name]
        return self.method.backbone(embedding)[:, 0]

    @torch.no_grad()
    def assess(self, pixels: Tensor, cache: FeatureCache | None = None) -> Assessment:
        return self.assess_features(self.features(pixels, cache))

    @torch.no_grad()
    def assess_features(self, features: Features, sites: Sequence[str | None] = ()) -> Assessment:
        """`sites` gives each case its own, in place of the predictor's."""
        distinct = list(dict.fromkeys(sites)) or [self.site]
        found = [
            Assessment.interleave([_assess(method, features, site) for method in self.methods])
            for site in distinct
        ]
        if len(found) == 1:
            return found[0]
        whose = np.repeat(list(map(distinct.index, sites)), len(self.methods))
        return Assessment.concatenate(found)[whose * len(whose) + np.arange(len(whose))]

    @torch.no_grad()
    def with_covariates(self, assessment: Assessment, coded: Tensor) -> Assessment:
        """What the images say, joined by the cases' covariates as `Task.coded` gives them."""
        shifts = [method.covariates(coded) for method in self.methods if method.covariates]
        return assessment.shifted(torch.stack(shifts, 1).flatten(0, 1)) if shifts else assessment


def _assess(method: Method, features: Features, site: str | None) -> Assessment:
    features = method.pool(features)
    samples = method(features, site).map(Tensor.cpu)
    predicted, bands = method.label(samples), method.band(features)
    bands = torch.zeros_like(predicted) if bands is None else bands.cpu()
    atypicality = method.atypicality(features).cpu()
    return Assessment(samples, predicted, atypicality, bands, method.prove(features, predicted))
