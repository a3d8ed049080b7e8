"""Out-of-fold AUROC of the default heads on each finding, with and without covariates.

It uses no damaged copies and certifies nothing, so it is much quicker than `dubito train`.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch

from dubito.data.cases import Case
from dubito.data.covariates import Covariate, code
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Extractor
from dubito.encoders.loading import open_encoder
from dubito.encoders.taps import FINAL
from dubito.evaluation.intervals import Bootstrap, interval
from dubito.heads.base import Graded, HeadSpec
from dubito.heads.covariates import CovariateTerm
from dubito.heads.optimisation import Examples, TrainingData
from dubito.heads.robust import Robust
from dubito.model.inputs import load_batch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="its labels.csv has image, patient, age and sex")
parser.add_argument("findings", help="0/1 columns, or names in the column `findings`, with commas")
parser.add_argument("--by-patient", action="store_true", help="average each patient's images")
parser.add_argument("--no-full-size", action="store_true")
parser.add_argument("--features", type=Path, help="a file that keeps them for the next run")
arguments = parser.parse_args()
torch.manual_seed(0)

rows = list(csv.DictReader((arguments.data / "labels.csv").read_text().splitlines()))
encoder = open_encoder("facebook/dinov2-small", None)
options = Robust.Options(full_size=not arguments.no_full_size)
taps = Robust.plan(encoder, options, False)
if arguments.features and arguments.features.exists():
    features = torch.load(arguments.features, weights_only=True)
else:
    extractor, files = (
        Extractor([encoder], "auto", taps),
        [arguments.data / x["image"] for x in rows],
    )
    batches = (load_batch(files[i : i + 8], extractor.size)[0] for i in range(0, len(files), 8))
    encoded = [extractor.cached(pixels, taps, FeatureCache()) for pixels in batches]
    features = {name: torch.cat([each[name] for each in encoded]) for name in encoded[0]}
    if arguments.features:
        torch.save(features, arguments.features)

_, first, units = np.unique([x["patient"] for x in rows], return_index=True, return_inverse=True)
units = torch.from_numpy(units)
if arguments.by_patient:
    features = {
        name: torch.zeros(len(first), x.shape[1]).index_add(0, units, x) / units.bincount()[:, None]
        for name, x in features.items()
    }
    rows, units = [rows[index] for index in first], torch.arange(len(first))
cases = [Case(row["image"], "", "", row["patient"], attributes=row) for row in rows]
coded = torch.from_numpy(code([Covariate.fit(name, cases) for name in ("age", "sex")], rows))

widths = {name: x.shape[1] for name, x in features.items()} | {FINAL.name: 1}
blueprint, zeros = HeadSpec(classes=2, taps=tuple(taps), widths=widths), torch.zeros_like(units)
shared, cpu = Robust(blueprint, options), torch.device("cpu")
for projection in [*shared.projections, *shared.sharp_projections]:
    projection.fit(Examples(features, zeros, units, cpu), torch.arange(len(rows)))

bootstrap, everyone, found = Bootstrap(units.numpy()), np.ones(len(rows), bool), []


def show(name: str, statistics: np.ndarray) -> None:
    cells = ("{:.3f} ({:.3f} to {:.3f})".format(each[0], *interval(each)) for each in statistics)
    print(name, *cells, sep=" | ", flush=True)


print(f"{len(rows):,} cases of {len(first):,} patients | covariates alone | images alone | both")
for name in arguments.findings.split(","):
    present = [x[name] == "1" if name in x else name in x["findings"].split("|") for x in rows]
    labels, method = torch.tensor(present).long(), Robust(blueprint, options)
    method.borrow_label_free(shared)
    examples = Examples(features, labels, units, cpu)
    blind = method.fit_labelled(TrainingData(examples, examples, Path()), Graded(zeros, zeros))
    images, term = blind.samples.smooth_log_mixture, CovariateTerm(coded.shape[1], 2)
    alone = term.fit(coded, torch.zeros_like(images), labels, units)
    both = images + term.fit(coded, images, labels, units)
    scores = (x.diff()[:, 0].numpy() for x in (alone, images, both))
    found.append([bootstrap.auroc(x, np.array(present), everyone) for x in scores])
    show(f"{name} ({sum(present):,})", np.array(found[-1]))
show("Mean", np.mean(found, 0))
