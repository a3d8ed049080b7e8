"""Which hospital each case comes from, by the table's `site` column."""

from collections.abc import Sequence

import numpy as np

from dubito.data.cases import Case, composed, unit_indices
from dubito.data.names import plain


def site_of(case: Case) -> str | None:
    cells = (cell for name, cell in case.attributes.items() if plain(name) == "site")
    return composed(next(cells, "")).strip() or None


def same_site(one: str | None, other: str | None) -> bool:
    """Like `--where`, it ignores capitals."""
    return composed(one or "").strip().casefold() == composed(other or "").strip().casefold()


def site_names(cases: Sequence[Case]) -> list[str]:
    spellings = sorted({site for case in cases if (site := site_of(case))}, reverse=True)
    return sorted({site.casefold(): site for site in spellings}.values())


def sites_by_unit(cases: Sequence[Case], names: Sequence[str]) -> np.ndarray:
    """For each of `unit_indices(cases)`, the site of its first case among `names`, else -1."""
    index = {name.casefold(): number for number, name in enumerate(names)}
    _, first = np.unique(unit_indices(cases), return_index=True)
    sites = ((site_of(cases[row]) or "").casefold() for row in first)
    return np.array([index.get(site, -1) for site in sites], np.int64)
