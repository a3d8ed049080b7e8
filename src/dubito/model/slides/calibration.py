"""Fitting a slide model's temperature and referral rule, on whole slides only."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from dubito.data.cases import Case
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.gate import USED
from dubito.encoders.cache import FeatureCache
from dubito.model.inference import label_indices, no_evidence, with_labels
from dubito.model.slides.model import SlideModel
from dubito.uncertainty.calibration import fit_temperature


def with_temperature(model: SlideModel, tune: Sequence[Case]) -> SlideModel:
    sources, logits, labels = [case.source for case in tune], [], []
    examined = model.examinations(sources, cache=FeatureCache(), description="Tuning")
    for label, found in zip(label_indices(tune, model.classes), examined, strict=True):
        if found.scores and not found.failure:
            used = found.scores.evidence.probabilities[found.verdicts == USED]
            logits.append(model.slides.aggregation.logits(torch.from_numpy(used)))
            labels.append(label)
    if not logits:
        return model
    table = torch.stack(logits)
    temperature = fit_temperature(lambda t: (table / t).softmax(-1), torch.tensor(labels))
    slides = model.slides.model_copy(update={"temperature": temperature})
    return replace(model, record=model.record.model_copy(update={"slides": slides}))


def slide_evidence(model: SlideModel, slides: Sequence[Case]) -> tuple[LabelledEvidence, bool]:
    """Of the slides that get a score, and whether any was unreadable.

    The others are referred whatever the rule.
    """
    if not slides:
        return no_evidence(len(model.classes)), False
    scored = model.score_for_calibration(slides)
    evidence = with_labels(scored.evidence, slides, model.classes)
    return evidence.take(scored.evidence.predicted >= 0), bool(scored.unreadable.any())
