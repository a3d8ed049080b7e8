"""Running an exported graph in ONNX Runtime, on the CPU."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NoReturn, Self

import numpy as np

from dubito.data.task import Output
from dubito.decision.evidence import Evidence
from dubito.export.manifest import Manifest
from dubito.model.network import Corrections, Inputs, Result, RunOptions
from dubito.support.errors import DubitoError
from dubito.support.prefetch import prefetched

# Import ONNX Runtime only from here: without this, it reports to Microsoft as soon as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows' own tracing does not read the variable

PIXELS, PARTS, COVARIATES, SITE = "pixels", "parts", "covariates", "site"  # the graph's inputs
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
        self._running = threading.Lock()  # one run uses every core

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Every output, by name. Inputs that this graph does not take are left out."""
        taken = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        names = [output.name for output in self._session.get_outputs()]
        with self._running:
            return dict(zip(names, self._session.run(names, taken), strict=True))


@dataclass(frozen=True)
class GraphScores:
    """What the graph gives for N cases and one of the task's outputs, as `Scores`."""

    outputs: dict[str, np.ndarray]

    @property
    def samples(self) -> NoReturn:
        raise DubitoError("An export gives measures, not samples. Use the model that it came from.")

    @property
    def deciding(self) -> np.ndarray | None:
        return self.outputs.get("deciding")

    @classmethod
    def of(cls, output: Output, found: Mapping[str, np.ndarray]) -> Self:
        names = (name.split()[-1] for name in found)  # without the findings' names
        return cls({name: found[output.named(name)] for name in names})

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
        others = {*EVIDENCE, *DECISIONS, "members", "deciding"}
        return {name: values for name, values in self.outputs.items() if name not in others}

    def members(self) -> np.ndarray:
        return self.outputs["members"]


@dataclass(frozen=True)
class Graph:
    """An exported `Network`. Only its scores are read, since Dubito decides by the policies."""

    batch_size: ClassVar[int] = 4

    session: Session
    manifest: Manifest  # that the graph was written with
    corrections: Mapping[str | None, int]  # by site, which may since have been added or renamed

    @classmethod
    def of(cls, session: Session, manifest: Manifest) -> Self:
        return cls(session, manifest, dict(zip(manifest.sites, manifest.corrections, strict=True)))

    @property
    def size(self) -> int:
        return self.manifest.image_size

    @property
    def qualities(self) -> tuple[str, ...]:
        return self.manifest.policy.qualities

    def spread(self, work: Callable[[int], Result], jobs: Sequence[int]) -> Iterator[Result]:
        return prefetched(work, jobs, 2)  # one batch is read while another runs

    def run(self, inputs: Inputs, options: RunOptions) -> tuple[list[GraphScores], tuple[()]]:
        """The graph gives no features, so there are none to cache or keep."""
        pixels = inputs.pixels
        if options.transform:  # the damaged copies of a calibration
            import torch

            pixels = options.transform(torch.from_numpy(pixels), inputs.owners).numpy()
        in_graph = [*self.manifest.corrections, 0]  # the last is for any other site
        sites = [in_graph.index(self.corrections.get(site, 0)) for site in inputs.sites]
        found = self.session(
            {
                PIXELS: pixels,
                PARTS: np.array(inputs.sizes, np.int64),
                COVARIATES: inputs.covariates,
                SITE: np.array(sites, np.int64),
            }
        )
        return [GraphScores.of(output, found) for output in self.manifest.task.outputs], ()

    def site_heads(self, site: str | None) -> Corrections:
        """One number stands for the site's correction of every output."""
        return [self.corrections.get(site) or None]

    def with_site_heads(self, heads: Mapping[str | None, Corrections]) -> Self:
        return replace(self, corrections={site: own[0] or 0 for site, own in heads.items()})
