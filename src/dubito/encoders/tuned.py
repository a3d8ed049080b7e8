"""Networks that were fine-tuned on different folds of the cases, read as one encoder."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.encoders.base import EMBEDDING, Encoder, EncoderSpec
from dubito.encoders.vit import VitEncoder
from dubito.support.manifests import under


class Classifier(nn.Module):
    """An encoder under a linear head, with the logits of every output side by side.

    A head that has `attention` reads a transformer's tokens. Any other reads the embeddings of the
    image and of its mirror image.
    """

    def __init__(self, encoder: Encoder, head: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.ParameterDict(dict(head))

    def forward(self, pixels: Tensor) -> Tensor:
        if "attention" in self.head:
            return self.after(0, self._vit.tokens(self._vit.normalise(pixels)))
        both = [embed(self.encoder, x) for x in (pixels, pixels.flip(3))]
        return F.linear(torch.cat(both, 1), self.head["weight"], self.head["bias"])

    def after(self, block: int, tokens: Tensor) -> Tensor:
        """The rest of a transformer's pass, from the tokens that `block` gave."""
        pooled = attended(self._vit.blocks[block:], tokens, self.head["attention"])
        return F.linear(pooled, self.head["weight"], self.head["bias"])

    @property
    def _vit(self) -> VitEncoder:
        assert isinstance(self.encoder, VitEncoder)
        return self.encoder


def attended(blocks: Iterable[nn.Module], tokens: Tensor, attention: Tensor) -> Tensor:
    """For each row of `attention`, a weighted mean of the tokens, so that a small lesion counts."""
    for block in blocks:
        tokens = block(tokens)
    tokens = F.layer_norm(tokens, [attention.shape[1]])
    weights = F.linear(tokens, attention).softmax(1)
    return (weights.transpose(1, 2) @ tokens).flatten(1) / len(attention) ** 0.5


def embed(encoder: Encoder, pixels: Tensor) -> Tensor:
    if encoder.spec.library == "timm" and pixels.device.type != "mps":
        pixels = pixels.contiguous(memory_format=torch.channels_last)  # faster convolutions
    return encoder(pixels, [EMBEDDING])[EMBEDDING]


class TunedEncoder(Encoder):
    """Its embedding is the logits of each network in turn. Blocks that none tuned run once."""

    def __init__(self, spec: EncoderSpec, networks: Sequence[Classifier]) -> None:
        super().__init__(spec)
        self.classifiers, self.networks = list(networks), nn.ModuleList(networks)

    @classmethod
    def of(cls, networks: Sequence[Classifier], shared_blocks: int) -> Self:
        base = networks[0].encoder.spec
        config = {
            "base": base.model_dump(mode="json"),
            "networks": len(networks),
            "shared_blocks": shared_blocks,
        }
        spec = EncoderSpec(
            library="tuned",
            name=base.name,
            commit=base.commit,
            config=config,
            size=base.size,
            mean=(0, 0, 0),  # each network normalises for itself
            std=(1, 1, 1),
        )
        return cls(spec, networks).eval().requires_grad_(False)

    def encode(self, normalised: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        if shared := self.spec.config["shared_blocks"]:
            tokens = self.classifiers[0].encoder(normalised, [shared])[shared]
            return {EMBEDDING: torch.cat([x.after(shared, tokens) for x in self.classifiers], 1)}
        return {EMBEDDING: torch.cat([each(normalised) for each in self.classifiers], 1)}

    def saved_weights(self) -> dict[str, Tensor]:
        """A later network leaves out the weights that are the same as the first one's."""
        weights, first = {}, self.classifiers[0].encoder.saved_weights()
        for index, each in enumerate(self.classifiers):
            for key, x in each.encoder.saved_weights().items():
                if not index or not torch.equal(x, first[key]):
                    weights[f"network.{index}.{key}"] = x.contiguous()
            weights |= {f"head.{index}.{key}": x for key, x in each.head.state_dict().items()}
        return weights


def saved_networks(
    spec: EncoderSpec, weights: Mapping[str, Tensor]
) -> list[tuple[dict[str, Tensor], dict[str, Tensor]]]:
    """From `saved_weights`, all of each network's own: those of its encoder, and of its head."""
    first = under("network.0.", weights)
    return [
        (first | under(f"network.{index}.", weights), under(f"head.{index}.", weights))
        for index in range(spec.config["networks"])
    ]
