"""Networks that were fine-tuned on different folds of the cases, read as one encoder."""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from dubito.encoders.base import EMBEDDING, Encoder, EncoderSpec
from dubito.encoders.vit import VitEncoder
from dubito.support.manifests import under


class Classifier(nn.Module):
    """An encoder under a linear head, with the logits of every output side by side."""

    def __init__(self, encoder: Encoder, width: int, logits: int) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(width, logits)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(embed(self.encoder, pixels))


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
        first, shared = self.classifiers[0].encoder, self.spec.config["shared_blocks"]
        if not (shared and isinstance(first, VitEncoder)):
            return {EMBEDDING: torch.cat([each(normalised) for each in self.classifiers], 1)}
        tokens, logits = first(normalised, [shared])[shared], []
        for each in self.classifiers:
            assert isinstance(each.encoder, VitEncoder)
            logits.append(each.head(each.encoder.embedding_after(shared, tokens)))
        return {EMBEDDING: torch.cat(logits, 1)}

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
