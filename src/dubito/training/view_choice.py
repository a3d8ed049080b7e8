"""Whether the full-size view is worth its cost, judged by linear heads on a sample of cases."""

from collections.abc import Sequence

from torch import Tensor

from dubito.encoders.features import Extractor
from dubito.encoders.taps import FINAL, Tap
from dubito.heads import views
from dubito.heads.fold_heads import FoldRidge, Projection, folds_of
from dubito.heads.optimisation import Examples
from dubito.heads.robust import Robust
from dubito.support.launch import is_main_process
from dubito.support.parallel import share
from dubito.training.features import few
from dubito.training.run import Run, seeded

_PILOT = 640  # cases


def choose_taps(run: Run, extractor: Extractor, taps: Sequence[Tap]) -> list[Tap]:
    options = run.settings.method_options()
    if not isinstance(options, Robust.Options) or options.full_size != "auto":
        return list(taps)
    if run.settings.effort == "best":
        return list(taps)
    cases = few(run.fit, _PILOT)
    # The backbone's head needs some of these same passes, and will find them in the cache.
    pilot = run.encode(extractor, [*taps, FINAL], cases, "Choosing views", run.settings)
    with seeded(run.settings.seed, run.device):
        labelled = (pilot.labelled(output.indices(cases)) for output in run.task.outputs)
        helps = is_main_process() and any(_helps(taps, x, options) for x in labelled if len(x) > 1)
    return list(taps) if share(helps) else views.reduced(taps)


def _helps(taps: Sequence[Tap], examples: Examples, options: Robust.Options) -> bool:
    """Whether it lowers a linear head's error out of fold: clearly so, in an easy task."""
    rows, labels, folds = examples.originals(), examples.truth(), folds_of(examples)
    widths = {tap.name: examples.width(tap.name) for tap in taps}

    def projected(view: dict[str, int]) -> Tensor:
        projection = Projection(view, options.components).to(examples.device)
        projection.fit(examples, rows)
        return projection(examples.batch(rows))

    def least_errors(inputs: Sequence[Tensor]) -> Tensor:
        classes = max(int(labels.max()) + 1, 2)
        errors = (FoldRidge(x.shape[1], classes).fit(x, labels, folds) for x in inputs)
        return min(errors, key=lambda each: float(each.sum()))

    reduced = [projected(view) for view in views.by_view(views.reduced(taps), widths)]
    full = [projected(view) for view in views.by_view(views.full_size(taps), widths)]
    without = least_errors([reduced[0], views.together(reduced)[:, : 2 * options.components]])
    gain = without - least_errors([*full, views.together([reduced[0], *full])])
    left = without.mean()
    explained = 1 - (labels.bincount() / len(labels)).square().sum().cpu() - left
    if explained < left:  # a hard task, whose error is mostly beyond any view
        return bool(gain.mean() > options.worth * explained.clamp_min(0))
    return bool(gain.mean() > max(options.worth * left, gain.std() / len(gain) ** 0.5))
