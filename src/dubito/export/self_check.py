"""Comparing a graph with the model that it was made from."""

import numpy as np
import onnx
import torch

from dubito.decision.evidence import Evidence
from dubito.decision.policy import Policy
from dubito.encoders.resizing import resize
from dubito.export.manifest import SelfCheck
from dubito.export.session import DECISIONS, EVIDENCE, GraphScores, Session
from dubito.model.predictor import OutputPredictor
from dubito.support.errors import DubitoError

_PROBABILITY_TOLERANCE = 1e-3
_MEASURE_TOLERANCE = 0.02  # one draw's vote may turn on rounding
_LEAST_AGREEMENT = 0.99  # and so may a case that lies on a threshold


def check_graph(
    graph: onnx.ModelProto, predictor: OutputPredictor, policy: Policy, held_out: Evidence
) -> SelfCheck:
    """A model keeps no image, so the network is tried on synthetic ones.

    Few of those would be accepted, so the rule is tried on the scores of the held-out cases.
    """
    pixels = _synthetic_images(predictor.size)
    session, expected = Session(graph.SerializeToString(), True), predictor.assess(pixels)
    batches = np.split(pixels.numpy(), [1])  # neither has the size that was traced
    found = GraphScores.concatenate([GraphScores(session(pixels=batch)) for batch in batches])
    ours, theirs = _numbers(found.evidence()), _numbers(expected.evidence())
    ours, theirs = ours | found.uncertainty(), theirs | expected.uncertainty()
    for name, values in theirs.items():
        tolerance = _PROBABILITY_TOLERANCE if name == "probabilities" else _MEASURE_TOLERANCE
        if not np.allclose(ours[name], values, tolerance, tolerance):
            raise _disagreement(f"{name} differs by {np.abs(ours[name] - values).max():.2g}")
    same = _same_decisions(graph, policy, held_out)
    if same < _LEAST_AGREEMENT * len(held_out):
        raise _disagreement(f"only {same:,} of {len(held_out):,} decisions are the same")
    return SelfCheck(
        images=len(pixels),
        largest_difference=np.abs(ours["probabilities"] - theirs["probabilities"]).max(),
        held_out_cases=len(held_out),
        same_decisions=same,
    )


def _numbers(evidence: Evidence) -> dict[str, np.ndarray]:
    return dict(zip(EVIDENCE, vars(evidence).values(), strict=True))


def _same_decisions(graph: onnx.ModelProto, policy: Policy, evidence: Evidence) -> int:
    if not len(evidence):
        return 0
    rule = onnx.utils.Extractor(graph).extract_model(list(EVIDENCE), list(DECISIONS))
    inputs = {
        k: x.astype("f4") if x.dtype.kind == "f" else x for k, x in _numbers(evidence).items()
    }
    found, expected = Session(rule.SerializeToString())(**inputs), policy.decide(evidence)
    same = (found["accepted"] == expected.accepted) & (found["prediction"] == expected.predicted)
    return int(np.sum(same & (found["prediction_set"] == expected.sets).all(1)))


def _synthetic_images(size: int) -> torch.Tensor:
    """Clouds of colour, from smooth to noisy."""
    random = torch.Generator().manual_seed(0)
    clouds = (torch.rand(3, side, side, generator=random) for side in (3, 8, 24, size))
    return torch.stack([resize(cloud, size) for cloud in clouds])


def _disagreement(cause: str) -> DubitoError:
    return DubitoError(
        f"The ONNX graph does not answer as the model does: {cause}. Nothing was written. "
        "Use the model itself, or export one with the default encoder."
    )
