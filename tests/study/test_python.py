"""The scikit-learn estimator, and the example notebook."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import dubito

NOTEBOOK = Path(__file__).parents[2] / "examples" / "tour.ipynb"


def painted(rows):
    """scikit-learn's checks give rows of numbers. Each becomes a textured image of that tint."""
    tints = 0.5 + 0.4 * np.tanh(np.pad(np.asarray(rows, float), ((0, 0), (0, 2)))[:, :3] / 2)
    textures = [
        np.random.default_rng(x.view(np.uint32)).normal(0, 0.02, (32, 32, 1)) for x in tints
    ]
    return (tints[:, None, None] + textures).clip(0, 1)


class OfRows(dubito.Classifier):
    def fit(self, X, y):
        return super().fit(painted(X), y)

    def _predictions(self, X):
        return super()._predictions(painted(X))


@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_unfitted",
        "check_estimators_overwrite_params",
        "check_dont_overwrite_parameters",
        "check_estimators_pickle",
        "check_fit_check_is_fitted",
        "check_methods_subset_invariance",
        "check_classifiers_regression_target",
        "check_supervised_y_2d",
        "check_requires_y_none",
    ],
)
def test_scikit_learns_checks(check, quick):
    getattr(estimator_checks, check)("Classifier", OfRows(**quick))


def test_a_search_over_a_pipeline_keeps_the_callers_labels(patients, quick):
    images, table = patients
    rows, labels = images.reshape(100, -1), np.where(table.label == "benign", 10, -3)
    unflatten = FunctionTransformer(lambda x: x.reshape(-1, 32, 32, 3))
    steps = make_pipeline(unflatten, clone(dubito.Classifier(**quick)))
    search = GridSearchCV(steps, {"classifier__seed": [1]}, cv=2, scoring="roc_auc")
    search.fit(rows, labels, classifier__groups=table.patient)
    assert search.best_score_ > 0.85 and search.score(rows, labels) > 0.85
    assert search.classes_.tolist() == [-3, 10]
    assert (search.classes_[search.predict_proba(rows).argmax(1)] == search.predict(rows)).all()
    assert sum(search.best_estimator_[-1].model_.record.counts["test"].values()) == 0
    with pytest.raises(dubito.DubitoError, match=r"absent\.png"):
        search.best_estimator_[-1].predict(["absent.png"])


def test_the_example_notebook_runs_and_shows_its_results(quick):
    names, shown = {"PATIENTS": 24, "SETTINGS": quick}, []
    for cell in json.loads(NOTEBOOK.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code" and "parameters" not in cell["metadata"].get("tags", []):
            *body, last = ast.parse("".join(cell["source"])).body
            exec(compile(ast.Module(body, []), NOTEBOOK, "exec"), names)
            shown.append(eval(compile(ast.Expression(last.value), NOTEBOOK, "eval"), names))
    pages = {type(x).__name__: x._repr_html_() for x in shown if hasattr(x, "_repr_html_")}
    assert "lesion" in pages["Model"] and "image 9" in pages["Predictions"]
    assert "clean" in pages["Evaluation"] and "site=B (external)" in pages["Study"]
    assert np.isfinite(shown[-1]).all()


def test_a_display_keeps_text_as_text():
    from dubito.support.text import as_html

    page = as_html("<i>", [{"<i>": "<i>\x1b"}], ["<i>"])
    assert page.count("&lt;i&gt;") == 4 and "\x1b" not in page
