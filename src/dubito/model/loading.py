"""Opening a saved model, with no download and no code from the file."""

import logging
import os
from collections.abc import Mapping, Sequence

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from dubito.encoders.features import Extractor
from dubito.encoders.loading import rebuild_encoder
from dubito.encoders.precision import Precision, check_precision
from dubito.heads.output_network import OutputNetwork
from dubito.heads.registry import method_named
from dubito.model.model import Model
from dubito.model.predictor import Predictor, is_label_free
from dubito.storage.saved_model import SavedModel
from dubito.support.devices import pick_device
from dubito.support.errors import ModelFileError
from dubito.support.files import expanded
from dubito.support.manifests import under

logger = logging.getLogger(__name__)


def load(
    path: str | os.PathLike,
    *,
    device: str | torch.device | None = None,
    encoder: nn.Module | None = None,
    precision: str | None = None,
) -> Model:
    """Open a saved model.

    Args:
        path: The model's folder.
        device: "cuda", "mps" or "cpu". By default, the first that works.
        encoder: Your own module again, if the model was trained with one.
        precision: "auto", "float32" or "bfloat16". By default, that of training.
    """
    asked = None if precision is None else check_precision(precision)
    folder, where = expanded(path), pick_device(device)
    try:
        saved = SavedModel.read(folder)
        record, tensors = saved.record, saved.weights
        with torch.random.fork_rng(devices=[]):  # building a network draws from the caller's stream
            encoders = [
                rebuild_encoder(spec, under(f"encoder.{index}.", tensors), encoder)
                for index, spec in enumerate(record.encoders)
            ]
            settings = record.settings
            build, options = method_named(settings.method), settings.method_options()
            outputs = [OutputNetwork(build(record.heads, options)) for _ in record.task.outputs]
            _load_weights(outputs, tensors)
    except (ValidationError, RuntimeError, KeyError) as error:
        cause = " ".join(str(error).split())[:300]
        remedy = "the module that it was trained with" if encoder else "the versions in model.json"
        raise ModelFileError(
            f"The model {folder} cannot be rebuilt: {cause}. Use {remedy}."
        ) from error
    for index, signature in under("signature.", tensors).items():
        if not encoders[int(index)].matches(signature):
            raise ModelFileError(
                f"The module given for {folder} takes its weights, but computes other features "
                "with them. Give the module that it was trained with."
            )
    extractor = Extractor(encoders, _precision(settings.precision, asked))
    predictor = Predictor(extractor, outputs).eval().requires_grad_(False).to(where)
    for warning in record.outdated_rules():
        logger.warning("%s", warning)
    return Model(
        predictor, record, saved.seen_cases, record.settings.reader(), _folder=folder.resolve()
    )


def _load_weights(outputs: Sequence[OutputNetwork], tensors: Mapping[str, Tensor]) -> None:
    """A later output that was saved without its label-free parts shares those of the first."""
    first = outputs[0].head
    label_free = {k: x for k, x in under("output.0.", tensors).items() if is_label_free(first, k)}
    for index, output in enumerate(outputs):
        own = under(f"output.{index}.", tensors)
        if not own.keys() & label_free.keys():
            output.head.borrow_label_free(first)
        if first.spec.bag and under("bag.", own):
            output.add_bag(first.spec.bag)
        output.load_state_dict(label_free | own, assign=True)


def _precision(own: Precision | None, asked: Precision | None) -> Precision | None:
    if own is None and asked == "bfloat16":
        logger.warning(
            "This model was trained before Dubito had precisions, so it always runs in float32. "
            "Train it again to use bfloat16."
        )
    return own and (asked or own)
