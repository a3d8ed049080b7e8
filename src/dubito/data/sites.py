"""Which hospital each case comes from, by the table's `site` column."""

import logging
from collections.abc import Sequence

import numpy as np

from dubito.data.cases import Case, composed, listing, unit_indices
from dubito.data.names import plain
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


def site_of(case: Case) -> str | None:
    cells = (cell for name, cell in case.attributes.items() if plain(name) == "site")
    return composed(next(cells, "")).strip() or None


def same_site(one: str | None, other: str | None) -> bool:
    """Like `--where`, it ignores capitals."""
    return composed(one or "").strip().casefold() == composed(other or "").strip().casefold()


def site_names(cases: Sequence[Case]) -> list[str]:
    spellings = sorted({site for case in cases if (site := site_of(case))}, reverse=True)
    return sorted({site.casefold(): site for site in spellings}.values())


def with_a_site(cases: Sequence[Case]) -> list[Case]:
    """Where some cases name their site, the others may be another hospital's. It warns of them."""
    named = [case for case in cases if site_of(case)] or list(cases)
    if blank := len(cases) - len(named):
        logger.warning(
            f"{blank:,} cases have no site, so they certify nothing: their results could hide "
            "those of a small site. Fill in the table's site column."
        )
    return named


def cases_of_site(cases: Sequence[Case], site: str | None) -> tuple[list[Case], list[str]]:
    """The cases that --site means, and their sites. Among several sites, it picks one."""
    names = site_names(cases)
    if site is None:
        return with_a_site(cases), names
    if not (site := composed(site).strip()):
        raise DubitoError("--site is empty. Give the site a name, or leave it out.")
    if not names or (len(names) == 1 and all(map(site_of, cases))):
        return list(cases), [site]
    if chosen := [case for case in with_a_site(cases) if same_site(site_of(case), site)]:
        return chosen, [site]
    raise DubitoError(
        f"The table has the sites {listing(names)}, and none is '{site}'. Name one of them with "
        "--site, or choose rows with --where site=NAME."
    )


def sites_by_unit(cases: Sequence[Case], names: Sequence[str], otherwise: int = -1) -> np.ndarray:
    """For each of `unit_indices(cases)`, the place of its first case's site among `names`."""
    index = {name.casefold(): number for number, name in enumerate(names)}
    _, first = np.unique(unit_indices(cases), return_index=True)
    sites = ((site_of(cases[row]) or "").casefold() for row in first)
    return np.array([index.get(site, otherwise) for site in sites], np.int64)
