"""From pixels to named features: the first, cacheable half of every predictor."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from dubito.encoders.base import EMBEDDING, Encoder
from dubito.encoders.cache import FeatureCache, cache_key
from dubito.encoders.precision import Arithmetic, Precision, Runner, choose_runner
from dubito.encoders.quality import describe_quality
from dubito.encoders.taps import Tap, View, describe_thumbnail, grid_of_tokens, summarise_tokens

Features = dict[str, Tensor]  # by `Tap.name`, each (N, width)

_FEATURE_VERSION = "1"  # raise it when a view or a form changes, to leave old entries behind
_choosing = threading.Lock()  # the first batches arrive on several threads at once


class Extractor(nn.Module):
    """Runs each encoder once per view, and no deeper than the deepest tap.

    With no `precision`, encoders run in plain float32. With one, their weights must not change once
    the first image has been encoded.
    """

    def __init__(self, encoders: Sequence[Encoder], precision: Precision | None = None) -> None:
        super().__init__()
        self.encoders, self.precision = list(encoders), precision
        self.networks = nn.ModuleList(encoders)
        self._runners: dict[tuple[int, Precision, torch.device], Runner] = {}

    def __getstate__(self) -> dict[str, object]:
        """Weights that are laid out for this processor cannot be copied, and are made again."""
        return super().__getstate__() | {"_runners": {}}

    @property
    def size(self) -> int:
        return self.encoders[0].spec.size

    @property
    def device(self) -> torch.device:
        return self.encoders[0].mean.device

    def arithmetic(self, encoder: int = 0) -> Arithmetic:
        """What the precision comes to on this machine."""
        return self._runner(encoder).arithmetic

    def forward(self, pixels: Tensor, taps: Iterable[Tap]) -> Features:
        taps = list(taps)
        seen = {view: view.of(pixels) for view in dict.fromkeys(tap.view for tap in taps)}
        blocks: dict[int, dict[View, set[int]]] = defaultdict(lambda: defaultdict(set))
        for tap in taps:
            if tap.needs_encoder:
                blocks[tap.encoder][tap.view].add(tap.block)
        outputs: dict[tuple[int, View], dict[int, Tensor]] = {}
        for index, views in blocks.items():
            found = self._runner(index).each([(seen[view], own) for view, own in views.items()])
            outputs |= {(index, view): own for view, own in zip(views, found, strict=True)}
        return {
            tap.name: _form(
                tap,
                seen[tap.view],
                outputs.get((tap.encoder, tap.view), {}),
                self.encoders[tap.encoder].prefix_tokens,
            )
            for tap in taps
        }

    @torch.no_grad()
    def cached(self, pixels: Tensor, taps: Sequence[Tap], cache: FeatureCache) -> Features:
        """Like calling it, for pixels on the CPU, but encoding only what the cache lacks."""
        stored = [tap for tap in taps if tap.needs_encoder]
        digests = [hashlib.sha256(image.contiguous().numpy()).hexdigest() for image in pixels]
        keys = {
            tap: [cache_key(self.identity(tap.encoder), tap.name, d) for d in digests]
            for tap in stored
        }
        entries = cache.read([key for column in keys.values() for key in column])
        lacking = [tap for tap in stored if any(key not in entries for key in keys[tap])]
        rows = [i for i in range(len(pixels)) if any(keys[t][i] not in entries for t in lacking)]
        pixels = pixels.to(self.device)
        if lacking:
            fresh = self(pixels[rows], lacking)
            new = {
                keys[tap][row]: values.tobytes()
                for tap in lacking
                for row, values in zip(rows, fresh[tap.name].cpu().numpy(), strict=True)
            }
            cache.write(new)
            entries |= new
        features = self(pixels, [tap for tap in taps if not tap.needs_encoder])
        for tap in stored:
            values = np.stack([np.frombuffer(entries[key], np.float32) for key in keys[tap]])
            features[tap.name] = torch.from_numpy(values).to(self.device)
        return features

    def identity(self, encoder: int = 0) -> str:
        """Changes with the weights, the arithmetic and the kind of device, as features do."""
        return f"{self._fingerprints[encoder]}-{self.arithmetic(encoder)}-{self.device.type}"

    def _runner(self, index: int) -> Runner:
        if self.precision is None:
            return Runner(self.encoders[index])
        key = (index, self.precision, self.device)
        with _choosing:
            if key not in self._runners:
                self._runners[key] = choose_runner(self.encoders[index], self.precision)
        return self._runners[key]

    @cached_property
    def _fingerprints(self) -> list[str]:
        return [fingerprint(encoder) for encoder in self.encoders]


def fingerprint(encoder: Encoder) -> str:
    """Changes with anything about an encoder that could change its features."""
    description = encoder.spec.model_dump_json(exclude={"name", "commit"})
    digest = hashlib.sha256(f"{_FEATURE_VERSION}{description}{encoder!r}".encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    if encoder.spec.library == "custom":  # its code is the user's, and may have changed
        digest.update(encoder.signature().bfloat16().float().contiguous().numpy().data)
    return digest.hexdigest()


def _form(tap: Tap, seen: Tensor, outputs: dict[int, Tensor], prefix_tokens: int) -> Tensor:
    match tap.form:
        case "embedding" | "logits":
            return outputs[EMBEDDING]
        case "summary":
            return summarise_tokens(outputs[tap.block], prefix_tokens)
        case "grid":
            return grid_of_tokens(outputs[tap.block], prefix_tokens)
        case "tokens":
            return outputs[tap.block][:, prefix_tokens:].flatten(1)
        case "pixels":
            return seen.flatten(1)
        case "thumbnail":
            return describe_thumbnail(seen)
        case "quality":
            return describe_quality(seen)
