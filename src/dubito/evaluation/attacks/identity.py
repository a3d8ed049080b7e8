"""Digests of whatever decides an attack's result, so that it can be cached."""

import hashlib
from weakref import WeakKeyDictionary

import torch
from torch import nn

from dubito.model.predictor import OutputPredictor

_known: WeakKeyDictionary[OutputPredictor, dict[str, str]] = WeakKeyDictionary()


def identify(predictor: OutputPredictor, threat: str) -> str:
    """The part of a predictor that a threat sees. Models with one backbone share `transfer`."""
    digests = _known.setdefault(predictor, {})
    if threat not in digests:
        head, extractor = predictor.head, predictor.extractor
        encoders = [extractor.identity(index) for index in range(len(extractor.encoders))]
        if threat == "transfer":
            parts = [encoders[0], _weights(head.backbone)]
        else:
            design = (type(head).__name__, head.spec, head.options, predictor.site)
            parts = [*encoders, _weights(predictor.network), repr(design)]
        digests[threat] = " ".join([threat, *parts])
    return digests[threat]


def _weights(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()
