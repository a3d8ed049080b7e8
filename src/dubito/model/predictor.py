"""The network as deployed: pixels to features, and features to each output's `Samples`."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Extractor, Features
from dubito.encoders.taps import FINAL
from dubito.heads.base import Head, HeadSpec
from dubito.heads.layers import Members
from dubito.heads.output_network import DECIDING, OutputNetwork
from dubito.heads.pooling import SIZES
from dubito.model.assessment import Assessment
from dubito.model.inference import usual_batch_size
from dubito.model.network import Inputs, Result, RunOptions
from dubito.support.devices import turn_on
from dubito.support.parallel import spread
from dubito.uncertainty.samples import Samples


class Predictor(nn.Module):
    """The encoders, and a network for each of the task's outputs."""

    def __init__(self, extractor: Extractor, outputs: Sequence[OutputNetwork]) -> None:
        super().__init__()
        self.extractor, self.outputs = extractor, Members[OutputNetwork](outputs)
        self.spec: HeadSpec = outputs[0].head.spec
        self.qualities = outputs[0].qualities

    @property
    def size(self) -> int:
        return self.extractor.size

    @property
    def device(self) -> torch.device:
        return self.extractor.device

    @property
    def batch_size(self) -> int:
        return usual_batch_size(self.device)

    def spread(self, work: Callable[[int], Result], jobs: Sequence[int]) -> Iterator[Result]:
        return spread(work, jobs)

    def run(self, inputs: Inputs, options: RunOptions) -> tuple[list[Assessment], list[Features]]:
        """Features are kept on the CPU, as each output pooled them."""
        pixels, sites = torch.from_numpy(inputs.pixels), list(dict.fromkeys(inputs.sites))
        whose = torch.tensor(list(map(sites.index, inputs.sites)))
        with turn_on(self.device):
            pixels = options.transform(pixels, inputs.owners) if options.transform else pixels
            with torch.no_grad():
                encoded = [
                    self.features(x, options.cache) for x in pixels.split(options.batch_size)
                ]
                features = {name: torch.cat([x[name] for x in encoded]) for name in encoded[0]}
                features[SIZES] = torch.tensor(inputs.sizes, device=self.device)
                found = self.assess(features, sites, whose)
                if inputs.covariates.size:  # training scores cases before it has weighed these
                    found = self.with_covariates(found, torch.from_numpy(inputs.covariates))
                pooled = (x.pool(features) for x in self.outputs if options.keeps_features)
                return found, [{name: x.cpu() for name, x in each.items()} for each in pooled]

    def of_output(self, index: int, site: str | None = None) -> "OutputPredictor":
        return OutputPredictor(self, self.outputs[index], site)

    def site_heads(self, site: str | None) -> list[nn.Module | None]:
        return [output.site_heads.of(site) for output in self.outputs]

    def with_site_heads(
        self, heads: Mapping[str | None, Sequence[nn.Module | None]]
    ) -> "Predictor":
        """With these sites' corrections, one for each output, and no others."""
        outputs = [
            output.with_site_heads({site: own[index] for site, own in heads.items()})
            for index, output in enumerate(self.outputs)
        ]
        return Predictor(self.extractor, outputs)

    def features(self, pixels: Tensor, cache: FeatureCache | None = None) -> Features:
        """From 0..1 pixels (N, 3, size, size)."""
        if cache is None:
            return self.extractor(pixels.to(self.device), self.spec.taps)
        return self.extractor.cached(pixels.cpu(), self.spec.taps, cache)

    @torch.no_grad()
    def assess(
        self, features: Features, sites: Sequence[str | None] = (None,), whose: Tensor | None = None
    ) -> list[Assessment]:
        """One for each output. Among several `sites`, `whose` (N,) picks each case's correction."""
        return [_at_sites(output, output.pool(features), sites, whose) for output in self.outputs]

    @torch.no_grad()
    def with_covariates(self, assessments: Sequence[Assessment], coded: Tensor) -> list[Assessment]:
        """What the images say, joined by the cases' covariates as `Task.coded` gives them."""
        pairs = zip(assessments, (output.covariates for output in self.outputs), strict=True)
        by_median = self.spec.by_median
        return [x if term is None else x.shifted(term(coded), by_median) for x, term in pairs]

    def saved_weights(self) -> dict[str, Tensor]:
        """A later output leaves out the label-free parts that it shares with the first."""
        tensors, first = {}, self.outputs[0].head
        for index, output in enumerate(self.outputs):
            borrows = output.head.typicality is first.typicality
            for key, x in output.state_dict().items():
                if not index or not is_label_free(first, key):
                    tensors[f"output.{index}.{key}"] = x
                elif not borrows:  # it may share them with others, and a file cannot
                    tensors[f"output.{index}.{key}"] = x.clone()
        for index, encoder in enumerate(self.extractor.encoders):
            tensors |= {f"encoder.{index}.{k}": x for k, x in encoder.saved_weights().items()}
            if encoder.spec.library == "custom":
                tensors[f"signature.{index}"] = encoder.signature()
        return tensors


class OutputPredictor(nn.Module):
    """One output at one site. It is differentiable, so attacks and maps meet what is deployed."""

    def __init__(self, whole: Predictor, network: OutputNetwork, site: str | None) -> None:
        super().__init__()
        self.extractor, self.network, self.site = whole.extractor, network, site
        self.features, self.size, self.device = whole.features, whole.size, whole.device

    @property
    def head(self) -> Head:
        return self.network.head

    def forward(self, pixels: Tensor) -> Samples:
        return self.network(self.features(pixels), self.site)

    def backbone_logits(self, pixels: Tensor) -> Tensor:
        """The encoder's own linear head (N, C), which the transfer threat attacks."""
        embedding = self.extractor(pixels.to(self.device), [FINAL])[FINAL.name]
        return self.head.backbone(embedding)[:, 0]

    @torch.no_grad()
    def assess(self, pixels: Tensor) -> Assessment:
        return self.assess_features(self.features(pixels))

    @torch.no_grad()
    def assess_features(self, features: Features) -> Assessment:
        return _assess(self.network, self.network.pool(features), self.site)


def is_label_free(head: Head, key: str) -> bool:
    """Whether a key among an output's weights belongs to a module that outputs can share."""
    return key.startswith(tuple(f"head.{name}." for name in head.label_free))


def _at_sites(
    output: OutputNetwork, pooled: Features, sites: Sequence[str | None], whose: Tensor | None
) -> Assessment:
    found = [_assess(output, pooled, site) for site in sites]
    if whose is None or len(sites) == 1:
        return found[0]
    cases = found[0].predicted.shape[0]  # `len` would be fixed in an exported graph
    return Assessment.concatenate(found)[whose * cases + torch.arange(cases)]


def _assess(output: OutputNetwork, pooled: Features, site: str | None) -> Assessment:
    head, samples = output.head, output(pooled, site).map(Tensor.cpu)
    predicted, bands = head.label(samples), output.band(pooled).cpu()
    atypicality = output.atypicality(pooled).cpu()
    deciding = pooled[DECIDING].cpu() if DECIDING in pooled else None
    proof = head.prove(pooled, predicted)
    return Assessment(samples, predicted, atypicality, bands, proof, deciding)
