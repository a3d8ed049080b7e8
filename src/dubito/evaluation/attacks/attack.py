"""An attack as the user names it, and applying it to a batch."""

import hashlib
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from dubito.encoders.cache import FeatureCache, cache_key
from dubito.evaluation.attacks import searches, threats
from dubito.evaluation.attacks.threats import Target
from dubito.evaluation.attacks.worst_case import WorstCases
from dubito.model.predictor import OutputPredictor
from dubito.support.errors import DubitoError

_VERSION = "attack 1"  # raise it when a search or a loss changes, to leave old entries behind
_known: WeakKeyDictionary[OutputPredictor, dict[str, str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Kind:
    search: searches.Search
    steps: int
    gradients: bool = True


_KINDS = {
    "fgsm": _Kind(searches.fgsm, 1),
    "pgd": _Kind(searches.pgd, 20),
    "apgd": _Kind(searches.apgd, 100),
    "square": _Kind(searches.square, 1000, gradients=False),
}
_THREATS = {"adaptive": threats.deployed, "transfer": threats.backbone}


@dataclass(frozen=True)
class Attack:
    name: str
    epsilon: float
    steps: int
    threat: str
    text: str  # as the user typed it, then the threat: this names the condition in every output
    _cache: FeatureCache = field(default_factory=FeatureCache, compare=False, repr=False)

    def on(self, predictor: OutputPredictor, targets: Sequence[Target], seed: int) -> list[Tensor]:
        """Each target's attacked 0..1 pixels. Its neighbours have no say in the result."""
        targets = [x._replace(pixels=x.pixels.detach().cpu().float().contiguous()) for x in targets]
        cases = [f"{seed} {hashlib.sha256(x.pixels.numpy().data).hexdigest()}" for x in targets]
        recipe = f"{self.name} {self.epsilon} {self.steps} {_identify(predictor, self.threat)}"
        keys = [
            cache_key(_VERSION, recipe, case, str(x.label), *map(str, x.covariates.tolist()))
            for case, x in zip(cases, targets, strict=True)
        ]
        entries = self._cache.read(keys)
        if rows := [row for row, key in enumerate(keys) if key not in entries]:
            found = self._search(predictor, [targets[r] for r in rows], [cases[r] for r in rows])
            # Only the change is stored: it compresses, and it is not a copy of the image.
            new = {
                keys[row]: zlib.compress((pixels - targets[row].pixels).numpy().tobytes(), 1)
                for row, pixels in zip(rows, found, strict=True)
            }
            self._cache.write(new)
            entries |= new
        changes = (np.frombuffer(zlib.decompress(entries[key]), np.float32) for key in keys)
        return [
            (x.pixels + torch.tensor(change).view_as(x.pixels)).clamp(0, 1)
            for x, change in zip(targets, changes, strict=True)
        ]

    def _search(
        self, predictor: OutputPredictor, targets: Sequence[Target], cases: Sequence[str]
    ) -> list[Tensor]:
        kind, judge = _KINDS[self.name], _THREATS[self.threat]
        worst, everyone = WorstCases(predictor, judge, targets), range(len(targets))
        randoms = [torch.Generator().manual_seed(int.from_bytes(cache_key(c)[:8])) for c in cases]

        def begin(rows: Iterable[int]) -> dict[int, searches.Candidates]:
            balls = {row: searches.Ball(targets[row].pixels, self.epsilon) for row in rows}
            return {row: kind.search(ball, self.steps, randoms[row]) for row, ball in balls.items()}

        worst.pursue(judge, begin(everyone), self.steps, kind.gradients)
        if kind.gradients:  # a sampler's gradients can mislead as well as vanish
            survivors = [r for r in everyone if worst.masked[r] and not worst.wrong[r]]
            worst.pursue(threats.members, begin(survivors), self.steps, gradients=True)
        return worst.pixels


def parse_attack(text: str, threat: str = "adaptive") -> Attack:
    """Read NAME=EPSILON or NAME=EPSILON:STEPS, such as `pgd=0.03`, `pgd=8/255` or `pgd=0.03:10`."""
    if threat not in _THREATS:
        raise DubitoError(f"Unknown threat {threat!r}. Choose one of: {', '.join(_THREATS)}.")
    typed_name, _, level = text.partition("=")
    name = typed_name.strip().lower()
    if name not in _KINDS:
        raise DubitoError(
            f"Unknown attack {text!r}. Write NAME=EPSILON, such as pgd=0.03, where NAME is one "
            f"of: {', '.join(_KINDS)}."
        )
    typed_epsilon, colon, typed_steps = level.partition(":")
    try:
        epsilon = float(Fraction(typed_epsilon) if "/" in typed_epsilon else typed_epsilon)
    except (ValueError, ArithmeticError):
        epsilon = math.nan
    if not 0 <= epsilon <= 1:
        raise DubitoError(
            f"The attack {text!r} needs an epsilon from 0 to 1, which is the largest change of a "
            f"0..1 pixel. For example: {name}=0.03 or {name}=8/255."
        )
    if colon and not (typed_steps.strip().isdecimal() and int(typed_steps) > 0):
        raise DubitoError(
            f"The attack {text!r} needs a whole number of steps after its colon, at least 1. "
            "For example: pgd=0.03:10."
        )
    steps = int(typed_steps) if colon else _KINDS[name].steps
    if name == "fgsm" and steps != 1:
        raise DubitoError(f"FGSM takes one step. For more, write pgd={level}.")
    return Attack(name, epsilon, steps, threat, f"{text}/{threat}")


def _identify(predictor: OutputPredictor, threat: str) -> str:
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
