"""What a model learned at another site: a linear term that is added to its logits there."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dubito.encoders.features import Features
from dubito.heads.layers import Members, Squash
from dubito.uncertainty.samples import Samples

_SUREST_LOGIT = 12.0  # beyond this, a method's certainty says nothing more


class SiteHead(nn.Module):
    weight: Tensor  # (features, C)
    gain: Tensor  # of the old logits: -1 would cancel them
    bias: Tensor

    def __init__(self, widths: Mapping[str, int], classes: int) -> None:
        super().__init__()
        self.names = list(widths)
        self.scales = Members[Squash](map(Squash, widths.values()))
        self.register_buffer("weight", torch.zeros(sum(widths.values()), classes))
        self.register_buffer("gain", torch.zeros(()))
        self.register_buffer("bias", torch.zeros(classes))

    def fit_scales(self, features: Features) -> None:
        for name, scale in zip(self.names, self.scales, strict=True):
            scale.fit(features[name])

    def inputs(self, features: Features) -> Tensor:
        """Of length about 1, to which every feature gives the same."""
        parts = [scale(features[name]) for name, scale in zip(self.names, self.scales, strict=True)]
        return torch.cat([x / (x.shape[1] * len(parts)) ** 0.5 for x in parts], 1)

    def forward(self, samples: Samples, features: Features) -> Samples:
        learned = self.inputs(features) @ self.weight + self.bias
        return samples.shifted(learned + self.gain * old_logits(samples))


def old_logits(samples: Samples) -> Tensor:
    logits = samples.smooth_log_mixture.clamp_min(-_SUREST_LOGIT)
    return logits - logits.mean(1, keepdim=True)


class SiteHeads(nn.ModuleDict):
    """By site. The saved weights themselves say which sites have a head."""

    def __init__(self, widths: Mapping[str, int], classes: int) -> None:
        super().__init__()
        self.widths, self.classes = widths, classes

    def blank(self) -> SiteHead:
        return SiteHead(self.widths, self.classes)

    def of(self, site: str | None) -> nn.Module | None:
        return self._modules.get(_key(site))

    def holding(self, heads: Mapping[str | None, nn.Module | None]) -> "SiteHeads":
        """Others of the same sizes. A site whose head is None has none."""
        others = SiteHeads(self.widths, self.classes)
        others.update({_key(site): head for site, head in heads.items() if head is not None})
        return others

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        for name in sorted({key[len(prefix) :].split(".")[0] for key in state}):
            self[name] = self.blank()
        super()._load_from_state_dict(state, prefix, *others)


def _key(site: str | None) -> str:
    return "site" + (site or "").encode(errors="surrogatepass").hex()  # a name may hold dots
