"""Summaries as Markdown tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dubito.evaluation.conditions import CLEAN
from dubito.experiments.bench.figures import SEEN
from dubito.experiments.bench.plan import DRIFT, TOPICS
from dubito.experiments.bench.running import Bench
from dubito.experiments.bench.summary import Summary, distinct, having
from dubito.experiments.tables import MEASURES, Measure, Number
from dubito.report.wording import MISSING
from dubito.support.text import as_markdown_text

UNFINISHED = "**Unfinished:"
_LEGEND = (
    "In A (B to C) ± D, A is the mean over training seeds, and B to C is a 95% interval over the "
    "test cases, which all seeds share. D is the standard deviation over seeds."
)
_OF_ACCEPTED_CASES = {"accepted_error", "wrong_and_accepted"}


def as_markdown(bench: Bench, summaries: Sequence[Summary], finished: int) -> str:
    plan = bench.plan
    blocks = [f"# {_escaped(plan.title)}"] if plan.title else []
    if finished < len(bench.runs):
        blocks.append(f"{UNFINISHED} {finished} of {len(bench.runs)} models are in.**")
    for data in distinct(summaries, "data"):
        of_data = having(summaries, data=data)
        blocks += [f"## {_escaped(data)}", *_provenance(bench, data, of_data)]
        for topic in plan.report:
            for name in TOPICS[topic]:
                found, measure = having(of_data, measure=name), MEASURES[name]
                blocks.append(f"### {measure.title}")
                blocks.append(_table(found, measure, topic != DRIFT) if found else "None gives it.")
    return "\n\n".join([*blocks, _LEGEND]) + "\n"


def _provenance(bench: Bench, data: str, summaries: Sequence[Summary]) -> Iterator[str]:
    runs = [run for run in bench.runs if run.data == data]
    if not all(run.is_saved for run in runs):
        roles = Counter(case.role for case in bench.samples[data].training.cases)
        sizes = ", ".join(f"{count:,} {role}" for role, count in roles.items())
        seeds = ", ".join(map(str, dict.fromkeys(bench.plan.seeds)))
        yield f"Training cases: {sizes}. Seeds: {seeds}."
    if saved := dict.fromkeys(run.variant for run in runs if run.is_saved):
        yield f"Trained beforehand, perhaps on other images: {_escaped(', '.join(saved))}."
    if flattered := distinct((s for s in having(summaries, measure=SEEN) if s.mean), "variant"):
        yield f"**Flattered by training on some test images: {_escaped(', '.join(flattered))}.**"
    if _OF_ACCEPTED_CASES & set(bench.plan.report):
        coverages = having(summaries, measure="coverage", condition=CLEAN)
        if silent := distinct((s for s in coverages if not s.mean), "variant"):
            names = _escaped(", ".join(silent))
            yield f"**Referred every clean case, as an uncertified model does: {names}.**"


def _table(summaries: Sequence[Summary], measure: Measure, parts_vary_in_size: bool) -> str:
    """A column for each condition, and a row for each variant or each part of one."""
    conditions = distinct(summaries, "condition")
    own_sizes = parts_vary_in_size and any(summary.part for summary in summaries)
    most_seeds = Counter[str]()
    for summary in summaries:
        most_seeds[summary.variant] = max(most_seeds[summary.variant], summary.seeds)
    header = ["Variant"]
    for condition in conditions:
        sizes = sorted({s.n for s in having(summaries, condition=condition) if s.n})
        shown = f" (n = {' or '.join(f'{n:,.0f}' for n in sizes)})" if sizes else ""
        header.append(_escaped(condition) + ("" if own_sizes else shown))
    rows: dict[str, dict[str, str]] = {}
    for summary in summaries:
        text = _cell(summary, measure)
        if own_sizes and summary.seeds:
            text += f", n = {summary.n:,.0f}"
        if 0 < summary.seeds < most_seeds[summary.variant]:
            text += f", in {summary.seeds} of {most_seeds[summary.variant]} seeds"
        name = f"{summary.variant}: {summary.part}" if summary.part else summary.variant
        rows.setdefault(_escaped(name), {})[summary.condition] = text
    body = [[name, *(cells.get(c, MISSING) for c in conditions)] for name, cells in rows.items()]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cell(summary: Summary, measure: Measure) -> str:
    text = str(Number(summary.mean, measure.form, summary.interval))
    if summary.deviation is None:
        return text
    return f"{text} ± {Number(summary.deviation, measure.form)}"


def _escaped(text: str) -> str:
    return as_markdown_text(" ".join(text.split()))
