"""Running an exported graph in ONNX Runtime, on the CPU."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

import numpy as np

from dubito.decision.evidence import Evidence
from dubito.support.errors import DubitoError

# Import ONNX Runtime only from here: without this, it reports to Microsoft as soon as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows' own tracing does not read the variable

PIXELS = "pixels"  # the graph's one input
EVIDENCE = ("probabilities", "likeliest", "doubt", "atypicality", "quality")  # as in `Evidence`
DECISIONS = ("prediction", "accepted", "unfamiliar", "prediction_set")

_ERRORS_ONLY = 3


def quiet_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    threads = os.environ.get("OMP_NUM_THREADS", "")  # as PyTorch heeds it
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    return options


class Session:
    def __init__(self, graph: Path | bytes, quick_start: bool = False) -> None:
        """`quick_start` skips preparation that takes longer than a few images do."""
        options = quiet_options()
        # The graph was simplified when it was written, so that loading need not do it again.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", str(int(quick_start)))
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def __call__(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))


@dataclass(frozen=True)
class GraphScores:
    """The graph's outputs for N cases, by name, as the `Scores` of their predictions."""

    outputs: dict[str, np.ndarray]

    @property
    def samples(self) -> NoReturn:
        raise DubitoError("An export gives measures, not samples. Use the model that it came from.")

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            {name: np.concatenate([x.outputs[name] for x in parts]) for name in parts[0].outputs}
        )

    def __getitem__(self, cases: np.ndarray) -> Self:
        return type(self)({name: values[cases] for name, values in self.outputs.items()})

    def called(self, predicted: np.ndarray) -> Self:
        of_call = self.outputs["probabilities"][np.arange(len(predicted)), predicted]
        doubt = np.where(predicted == self.outputs["likeliest"], self.outputs["doubt"], 1 - of_call)
        return type(self)(self.outputs | {"likeliest": predicted, "doubt": doubt})

    def without(self, mask: np.ndarray) -> Self:
        outputs = {name: values.copy() for name, values in self.outputs.items()}
        outputs["likeliest"][mask] = -1
        for values in outputs.values():
            if values.dtype.kind == "f":
                values[mask] = np.nan
        return type(self)(outputs)

    def evidence(self) -> Evidence:
        found = (self.outputs[name] for name in EVIDENCE)
        return Evidence(*(x.astype(float) if x.dtype.kind == "f" else x for x in found))

    def uncertainty(self) -> dict[str, np.ndarray]:
        others = {*EVIDENCE, *DECISIONS, "members"}
        return {name: values for name, values in self.outputs.items() if name not in others}

    def members(self) -> np.ndarray:
        return self.outputs["members"]
