"""The bands of image quality, and people's ratings of it, which add bands of their own."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dubito.data.cases import Case, listing
from dubito.data.names import cell_of, folded
from dubito.data.splits import TooFewCasesError

logger = logging.getLogger(__name__)

GOOD = "good"
SIMULATED = ("blurred", "partly covered", "noisy", "very noisy")

_GOOD_NAMES = (GOOD, "excellent", "high", "gradable", "gradeable", "adequate", "acceptable", "ok")
_FEWEST = 10  # training cases with a rating, for it to be learned


def is_rated(band: str | None) -> bool:
    """Whether a band comes from people's ratings, and not from simulated damage."""
    return band is not None and band not in (GOOD, *SIMULATED)


def rated_bands(ratings: Sequence[str]) -> tuple[str, ...]:
    """The name of the band of each rating but the first, which is `GOOD`."""
    return tuple(name if is_rated(name) else f"rated {name}" for name in ratings[1:])


def find_ratings(cases: Sequence[Case], column: str) -> tuple[str, ...]:
    """Those that can be learned. The good one is first: by its name, or else the commonest."""
    counts = Counter(filter(None, (_rating(case, column) for case in cases)))
    names = [name for name, count in counts.most_common() if count >= _FEWEST]
    if len(names) < 2:
        found = ", ".join(f"{count:,} '{name}'" for name, count in counts.most_common(6))
        raise TooFewCasesError(
            f"The column '{column}' (--quality-column) needs two ratings, such as good and reject, "
            f"with at least {_FEWEST} training cases each. It has {found or 'none'}."
        )
    if rare := [name for name in counts if name not in names]:
        logger.warning(
            f"Fewer than {_FEWEST} training cases are rated {listing(rare)}, so those count as not "
            "rated. Rate more such images, or give them another poor rating."
        )
    good = next((name for name in _GOOD_NAMES if name in names), names[0])
    poor = sorted(set(names) - {good})
    logger.info(f"The rating '{good}' is taken for good quality, and {listing(poor)} for poorer.")
    return (good, *poor)


def rating_indices(cases: Sequence[Case], column: str, ratings: Sequence[str]) -> np.ndarray:
    """Each case's place among `ratings`, or -1."""
    index = {name: number for number, name in enumerate(ratings)}
    return np.array([index.get(_rating(case, column), -1) for case in cases], np.int64)


def _rating(case: Case, column: str) -> str:
    return folded(cell_of(case, column) or "")
