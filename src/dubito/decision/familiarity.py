"""Whether one case is unlike those that the model knows."""

import numpy as np

from dubito.decision.evidence import Evidence
from dubito.decision.sets import conformal_quantile

# Atypicality is roughly a z-score. Blanks and other modalities score far above the second.
_ORDINARY, _FOREIGN = 2.5, 5.0


def unfamiliar_threshold(atypicality: np.ndarray, share: float = 0.02) -> float:
    """The score that about this `share` of clean cases exceed.

    It rises above `_FOREIGN` only as far as 2% of cases demand, so that neither a small tuning set
    nor a stray blank within it lets other modalities through.
    """
    scores = atypicality[np.isfinite(atypicality)]
    demanded = float(np.quantile(scores, 0.98, method="lower")) if len(scores) else _FOREIGN
    return min(max(conformal_quantile(scores, 1 - share), _ORDINARY), max(demanded, _FOREIGN))


def familiar(evidence: Evidence, unfamiliar_above: float) -> np.ndarray:
    return evidence.atypicality.astype(float) <= unfamiliar_above
