"""Which hospital each case comes from, by the table's column of sites."""

from collections.abc import Sequence

from dubito.data.cases import Case, composed, listing
from dubito.data.names import folded, plain
from dubito.data.patients import is_placeholder
from dubito.support.errors import DubitoError

_COLUMNS = ("site", "hospital", "centre", "center", "clinic", "institution")  # the first one wins
_SUFFIXES = ("", "id", "name")
_RANKS = {x: rank for rank, x in enumerate(a + b for a in _COLUMNS for b in _SUFFIXES)}


def is_site_column(name: str) -> bool:
    return plain(name) in _RANKS


def site_of(case: Case) -> str | None:
    columns = sorted(filter(is_site_column, case.attributes), key=lambda x: _RANKS[plain(x)])
    cell = composed(case.attributes[columns[0]]).strip() if columns else ""
    return None if is_placeholder(cell) else cell


def same_site(one: str | None, other: str | None) -> bool:
    """Like `--where`, it ignores capitals, and takes 1.0 for 1."""
    return folded(one or "") == folded(other or "")


def site_names(cases: Sequence[Case]) -> list[str]:
    return sorted({site for site in sites_of(cases) if site})


def sites_of(cases: Sequence[Case]) -> list[str | None]:
    """Each case's site, with one spelling for each."""
    written = list(map(site_of, cases))
    spelling = {folded(x): x for x in sorted(set(filter(None, written)), reverse=True)}
    return [site and spelling[folded(site)] for site in written]


def cases_of_site(cases: Sequence[Case], site: str | None) -> tuple[list[Case], list[str | None]]:
    """The cases that --site means, and each one's site. Among several sites, it picks one."""
    if site is None:
        return list(cases), sites_of(cases)
    if not (site := composed(site).strip()):
        raise DubitoError("--site is empty. Give the site a name, or leave it out.")
    if len(set(sites_of(cases))) > 1:
        names = site_names(cases)
        if not (cases := [case for case in cases if same_site(site_of(case), site)]):
            raise DubitoError(
                f"The table has the sites {listing(names)}, and none is '{site}'. Name one of them "
                "with --site, or choose rows with --where site=NAME."
            )
    return list(cases), [site] * len(cases)
