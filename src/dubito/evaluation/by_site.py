"""Deciding cases as `predict` would: each site's as one batch, under that site's rule."""

import logging
from collections.abc import Sequence

import numpy as np

from dubito.data.cases import Case, listing
from dubito.data.sites import site_names, site_of
from dubito.evaluation.conditions import Condition
from dubito.model.drift import drifted
from dubito.model.model import Model
from dubito.model.predictions import Predictions

logger = logging.getLogger(__name__)


def sites_in_use(model: Model, cases: Sequence[Case]) -> list[str | None]:
    """The sites whose rules decide these cases. The model's own serves any that it lacks."""
    record = model.record
    found = {record.site_named(name) or record.site for name in set(map(site_of, cases))}
    return [site for site in (None, *record.sites) if site in found]


def warn_of_new_sites(model: Model, cases: Sequence[Case]) -> None:
    record = model.record
    if record.sites and (new := [x for x in site_names(cases) if not record.site_named(x)]):
        rule = f"the rule for '{record.site}'" if record.site else "its rule with no name"
        logger.warning(
            f"The model has no rule for the site {listing(new)}, so {rule} is used there, and "
            "nothing is guaranteed. `dubito adapt` adds a site."
        )


def score_by_site(
    condition: Condition, model: Model, cases: Sequence[Case], truth: np.ndarray
) -> tuple[Predictions, str | None]:
    """The predictions in the cases' order, and any warning of drift."""
    sites = np.array([(site_of(case) or "").casefold() for case in cases], object)
    places = {site: np.flatnonzero(sites == site) for site in dict.fromkeys(sites)}
    parts, warnings = [], []
    for site, rows in places.items():
        at_site = model.at_site(model.record.site_named(site))
        scored = condition.score(at_site, [cases[row] for row in rows.tolist()], truth[rows])
        (watcher := at_site.watcher()).count(scored)
        warnings.append(watcher.warning())
        parts.append(drifted(scored) if warnings[-1] and watcher.refers else scored)
    order = np.concatenate(list(places.values())).argsort()
    outputs = len(model.record.task.outputs)  # a case has a row for each
    order = (order[:, None] * outputs + np.arange(outputs)).ravel()
    joined = parts[0] if len(parts) == 1 else Predictions.concatenate(parts).take(order)
    return joined, next(filter(None, warnings), None)
