"""report.html: one file with no script, which loads nothing from anywhere."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from dubito.decision.risks import ErrorRisk
from dubito.evaluation import shortcut
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.metrics import misses_of
from dubito.evaluation.results import Results
from dubito.report import charts, explanation, wording
from dubito.report.case_lists import build_case_lists, most_listed
from dubito.report.conclusions import conclusions, conclusions_of_output, fails, watched_class
from dubito.report.galleries import build_galleries
from dubito.report.rule import rule_tables
from dubito.report.verdict import verdict
from dubito.support.text import printable


def render_page(results: Results, with_pictures: bool) -> str:
    metrics, model = results.metrics, results.model
    outputs, of_outputs = results.by_output, [each.metrics for each in results.by_output]
    most = most_listed(len(outputs))
    pictures: dict[str, str | None] | None = {} if with_pictures else None
    return render(
        "report.html",
        metrics=metrics,
        clean=metrics["conditions"][CLEAN],
        record=model.record,
        case=model.reader.noun,
        whole=model.sees_whole_cases,
        input_size=model.predictor.size,
        pooling=_pooling(results),
        unit_noun=results.selection.unit_noun,
        verdict=verdict(of_outputs),
        conclusions=conclusions(of_outputs),
        outputs=[_of_output(each, most, pictures) for each in outputs],
        most_listed=most,
        with_pictures=with_pictures,
        drift_refers=model.watcher().refers,
        shortcut=shortcut,
        galleries=build_galleries(results) if with_pictures and not results.by_finding else None,
        has_maps=explanation.can_explain(model),
        training_chart=charts.training_chart(model.record.curves),
    )


def _pooling(results: Results) -> str:
    outputs = zip(results.model.record.task.outputs, results.model.predictor.outputs, strict=True)
    return " ".join(output.named(x.summary) for output, x in outputs if x.summary)


def _of_output(
    results: Results, most: int, pictures: dict[str, str | None] | None
) -> dict[str, Any]:
    return {
        "metrics": results.metrics,
        "record": results.model.record,
        "finding": results.model.record.task.output.finding,
        "conclusions": conclusions_of_output(results.metrics),
        "rules": rule_tables(results),
        "charts": _charts(results),
        "case_lists": build_case_lists(results, most, pictures),
    }


def render(template: str, **values: Any) -> str:
    style = (resources.files("dubito.report") / "templates" / "report.css").read_text("utf-8")
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return _template(template).render(style=Markup(style), style_hash=style_hash, **values)


def _charts(results: Results) -> dict[str, charts.Chart | None]:
    clean, labels, record = results.predictions[CLEAN], results.labels, results.model.record
    scored = np.flatnonzero(clean.evidence.predicted >= 0)
    evidence, classes = clean.evidence.take(scored), dict(enumerate(record.classes))
    if len(classes) == 2:  # the other curve would be its mirror image
        name = watched_class(results.metrics["conditions"][CLEAN]) or record.task.output.positive[0]
        classes = {record.classes.index(name): name}
    classes = {i: wording.subject(name, record.task.output.finding) for i, name in classes.items()}
    limit = results.metrics["model"]["targets"]["max_error"]
    error = ErrorRisk.of(record.task.output, 0 if limit == "none" else limit)
    return {
        "roc": charts.roc_chart(evidence, labels[scored], classes),
        "reliability": charts.reliability_chart(evidence, labels[scored]),
        "risk": charts.risk_chart(clean.evidence, labels, clean.accepted, error),
    }


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dubito.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": wording.percent,
        "points": wording.points,
        "confidence": wording.confidence,
        "decimal": wording.decimal,
        "misses": misses_of,
        "counted": wording.counted,
        "subject": wording.subject,
        "cases_of": wording.cases_of,
        "number": "{:,}".format,
    }
    environment.tests["failing"] = fails
    return environment.get_template(name)


def _as_text(value: Any) -> Any:
    """Escaping leaves control characters, which could reverse or hide the text around them."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
