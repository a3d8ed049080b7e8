"""The questions that were put to the models in `format-2-features`, through the public API.

The same code recorded the release's answers, so a question may be added but never changed.
"""

from pathlib import Path

from . import answers

FIXTURE = answers.FIXTURES.with_name("format-2-features")
WITH_METADATA = ("covariates", "parts")


def by_case(rows):
    """Rows by file name and finding, each with the cause of its referral in place of the words."""
    cases = {}
    for row in rows:
        name = f"{Path(row.pop('path')).name} {row.get('finding', '')}".strip()
        cases[name] = row | {"reason": (row["reason"] or "").partition(":")[0]}
    return cases


def predict(model, saved, probe, site=None):
    """On images that no model has seen. Drift only warns, so no case depends on the others."""
    metadata = saved / "new" / f"{probe}.csv" if probe in WITH_METADATA else None
    found = model.predict(saved / "new" / probe, metadata=metadata, site=site, on_drift="warn")
    return by_case(found.rows())


def earlier_id(model):
    """Of a model among the other fixtures."""
    case = "slides/score-1.png" if model.settings.tiling else "images/clean-benign.png"
    return model.predict(answers.FIXTURES / case).rows()[0]["model"]
