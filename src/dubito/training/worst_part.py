"""Training where parts keep their own labels: from the parts' scores to their cases'."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dubito.data.cases import Case
from dubito.data.task import Output
from dubito.heads.attention import max_by_case
from dubito.heads.output_network import OutputNetwork
from dubito.model.inference import Scorer
from dubito.training.heads import BlindScores, score_unseen
from dubito.training.run import Run


def fit_worst_part(
    run: Run,
    scorer: Scorer,
    fit: Sequence[Case],
    tune: Sequence[Case],
    out_of_fold: Sequence[BlindScores],
) -> list[BlindScores]:
    """On the `fit` cases' parts out of fold, or else on the tuning cases' own.

    It returns the first as scores of whole cases.
    """
    if not (out_of_fold or tune):
        return []
    cases, parts = (fit, run.fit) if out_of_fold else (tune, run.tune)
    places = {case.path: place for place, case in enumerate(cases)}
    owners = np.array([places[part.path] for part in parts])
    scores = out_of_fold or score_unseen(scorer, run.task, parts, "Weighing parts")
    by_output = zip(run.task.outputs, scorer.predictor.outputs, scores, strict=True)
    whole = [_fit(output, network, own, cases, owners) for output, network, own in by_output]
    return whole if out_of_fold else []


def _fit(
    output: Output,
    network: OutputNetwork,
    blind: BlindScores,
    cases: Sequence[Case],
    owners: np.ndarray,
) -> BlindScores:
    """A damaged copy of a case is all of its parts with one kind of damage."""
    assert network.worst is not None
    groups, counts = defaultdict(list), np.bincount(owners)
    for row, key in enumerate(zip(owners[blind.cases], blind.kinds, strict=True)):
        groups[key].append(row)
    complete = [rows for (case, _), rows in groups.items() if len(rows) == counts[case]]
    if not complete:
        nothing = np.zeros(0, np.int64)
        return BlindScores(blind.assessment[nothing], nothing, nothing, nothing, nothing)
    parts = blind.assessment[np.concatenate(complete)]
    first, sizes = [rows[0] for rows in complete], torch.tensor(list(map(len, complete)))
    places, kinds = owners[blind.cases[first]], blind.kinds[first]
    labels, mixture = output.indices(cases)[places], parts.samples.mixture

    is_real = torch.from_numpy(kinds == 0)
    real_parts = mixture[is_real.repeat_interleave(sizes)]
    network.worst.fit(real_parts, sizes[is_real], torch.from_numpy(labels)[is_real])
    deciding, shift = network.worst(mixture, sizes)
    assessment = replace(
        parts[deciding].shifted(shift, network.head.spec.by_median),
        atypicality=max_by_case(parts.atypicality, sizes),
        bands=network.worst_band(parts.bands, sizes),
    )
    return BlindScores(assessment, labels, blind.units[first], places, kinds)
