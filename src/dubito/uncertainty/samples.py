"""The one type that every method returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Samples:
    """A predictive distribution over cases N, members K, draws M and classes C.

    Members are rival hypotheses, so their disagreement is epistemic. Draws are noise within one
    member.

    Attributes:
        draws: (N, K, M, C). A draw votes for the class whose value is nearest 1.
        probabilities, logits: (N, K, C). Each member's answer.
        weights: (N, K). Each member's weight for this case.
    """

    draws: Tensor  # points near the simplex
    probabilities: Tensor
    logits: Tensor  # smooth in the pixels, for ranking and attacks
    weights: Tensor  # summing to 1 over members
    logit_variance: Tensor | None = None  # (N,), from an aleatoric head

    @classmethod
    def from_logits(cls, logits: Tensor) -> "Samples":
        """Equally weighted members with one draw each, from logits (N, K, C)."""
        probabilities = logits.softmax(-1)
        return cls(probabilities.unsqueeze(2), probabilities, logits, equal_weights(logits))

    @classmethod
    def concatenate(cls, parts: Sequence["Samples"]) -> "Samples":
        present = parts[0]._tensors()
        return cls(**{name: torch.cat([getattr(p, name) for p in parts]) for name in present})

    @property
    def mixture(self) -> Tensor:
        """The predictive distribution (N, C)."""
        return (self.weights.unsqueeze(-1) * self.probabilities).sum(1)

    @property
    def smooth_log_mixture(self) -> Tensor:
        """Log of the mixture of the members' logits (N, C), which never saturates."""
        log_weights = self.weights.clamp_min(1e-30).log().unsqueeze(-1)
        return (log_weights + self.logits.log_softmax(-1)).logsumexp(1)

    def answer(self, by_median: bool = False) -> Tensor:
        """The likeliest class (N,), or the median, which is the fewest grades off on average."""
        if by_median:
            return (self.mixture.cumsum(-1) < 0.5).sum(-1)
        return self.mixture.argmax(-1)

    def shifted(self, shift: Tensor) -> "Samples":
        """With `shift` (N, C) added to the logits. A draw off the simplex stays as far off."""

        def tilted(points: Tensor, by: Tensor) -> Tensor:
            return (points.clamp_min(1e-30).log() + by).softmax(-1)

        by = shift.to(self.logits)[:, None]
        moved = tilted(self.draws, by[:, None]) - tilted(self.draws, 0 * by[:, None])
        probabilities, logits = tilted(self.probabilities, by), self.logits + by
        return replace(self, draws=self.draws + moved, probabilities=probabilities, logits=logits)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Samples":
        return Samples(**{name: function(value) for name, value in self._tensors().items()})

    def __getitem__(self, cases: slice | Tensor | list[int]) -> "Samples":
        return self.map(lambda tensor: tensor[cases])

    def __len__(self) -> int:
        return len(self.weights)

    def _tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


def equal_weights(members: Tensor) -> Tensor:
    """Uniform weights (N, K) for any tensor (N, K, ...)."""
    return members.new_full(members.shape[:2], 1 / members.shape[1])
