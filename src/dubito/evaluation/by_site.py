"""Deciding cases as `predict` would: each site's as one batch, under that site's rule."""

from collections.abc import Sequence

import numpy as np

from dubito.data.cases import Case
from dubito.data.sites import same_site, site_of
from dubito.evaluation.conditions import Condition
from dubito.model.drift import drifted
from dubito.model.model import Model
from dubito.model.predictions import Predictions


def known_sites(model: Model, cases: Sequence[Case]) -> list[str | None]:
    """Each case's site, or the site in use where the model has no rule for it."""
    named, record = list(map(site_of, cases)), model.record
    known = {
        name: next((site for site in record.sites if same_site(site, name)), record.site)
        for name in set(named)
    }
    return [known[name] for name in named]


def score_by_site(
    condition: Condition, model: Model, cases: Sequence[Case], truth: np.ndarray
) -> tuple[Predictions, str | None]:
    """The predictions in the cases' order, and any warning of drift."""
    sites = np.array(known_sites(model, cases), object)
    places = {site: np.flatnonzero(sites == site) for site in dict.fromkeys(sites)}
    parts, warnings = [], []
    for site, rows in places.items():
        at_site = model.at_site(site)
        scored = condition.score(at_site, [cases[row] for row in rows.tolist()], truth[rows])
        (watcher := at_site.watcher()).count(scored)
        warnings.append(watcher.warning())
        parts.append(drifted(scored) if warnings[-1] and watcher.refers else scored)
    order = np.concatenate(list(places.values())).argsort()
    outputs = len(model.record.task.outputs)  # a case has a row for each
    order = (order[:, None] * outputs + np.arange(outputs)).ravel()
    joined = parts[0] if len(parts) == 1 else Predictions.concatenate(parts).take(order)
    return joined, next(filter(None, warnings), None)
