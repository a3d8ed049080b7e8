"""Opening checkpoints that transformers saved, and models that hold such an encoder."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from dubito.encoders import vit
from dubito.encoders.adapters import TransformersEncoder, image_tower
from dubito.encoders.base import USUAL_SIZE, Encoder, EncoderSpec
from dubito.encoders.checkpoint_files import check_channels, read_json, refuse_misfits
from dubito.encoders.normalisation import Normalisation, of_processor, read_processor, settle
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

_OWN_MODULE = "build it in Python and give that module to dubito.train as `encoder`"


def open_transformers(
    folder: Path, name: str, given: Normalisation, arguments: dict[str, Any]
) -> Encoder:
    config, shapes = read_json(folder / "config.json"), _shapes(folder)
    if "model_type" not in config:
        raise DubitoError(
            f"The config.json of the encoder {name} has neither transformers' `model_type` nor "
            "timm's `architecture`, so it does not say which network to build."
        )
    config = {k: v for k, v in config.items() if k not in ("id2label", "label2id")}
    config |= _shown_by(shapes, config)
    if "auto_map" in config:
        logger.warning(
            f"The encoder {name} comes with its own code, which Dubito never runs. It is read as "
            f"transformers' {config['model_type']!r}. If its code differs, {_OWN_MODULE}."
        )
    tower, processor = config.get("vision_config", config), read_processor(folder)
    _check_arguments(name, arguments, config)
    tower |= arguments
    tower |= {
        key: _side(name, key, tower[key]) for key in tower.keys() & {"image_size", "patch_size"}
    }
    check_channels(name, tower.get("num_channels", 3))
    if processor.get("do_flip_channel_order", config["model_type"].startswith("mobilevit")):
        config["do_flip_channel_order"] = True
    spec = EncoderSpec(
        library="transformers",
        name=name,
        config=config,
        size=tower.get("image_size") or USUAL_SIZE,
        **settle(name, given, of_processor(processor)),
    )
    if vit.supports(config) and (folder / "model.safetensors").exists():
        with suppress(KeyError, RuntimeError):  # other weights: the library loads or names them
            weights = vit.rename(load_file(folder / "model.safetensors"), config)
            return vit.VitEncoder(spec.model_copy(update={"library": "vit"}), weights)
    return _load(spec, _skeleton(spec), shapes, folder)


def rebuild_transformers(spec: EncoderSpec, weights: Mapping[str, Tensor]) -> Encoder:
    """From checkpoint names, or, in format 1, from the names that the library had in memory."""
    skeleton = _skeleton(spec)
    saved = {k.removeprefix("network."): x for k, x in weights.items() if k not in ("mean", "std")}
    tower = image_tower(skeleton)
    if saved.keys() == tower.state_dict().keys():  # converting these again could garble them
        network = type(skeleton)(skeleton.config).float()
        image_tower(network).load_state_dict(saved)
        return TransformersEncoder(spec, network)
    if tower is not skeleton:
        saved = {f"vision_model.{key}": weight for key, weight in saved.items()}
    try:
        return _load(spec, skeleton, saved, None, state_dict=saved)
    except DubitoError as error:  # its advice is for an encoder's folder, not for a model's
        raise RuntimeError(str(error).partition(". ")[0]) from error


def _skeleton(spec: EncoderSpec) -> Any:
    """The network without its weights."""
    from transformers import AutoModel

    with torch.device("meta"), _quiet():
        return AutoModel.from_config(_parsed(spec.name, spec.config), trust_remote_code=False)


def _parsed(name: str, config: Mapping[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    if config["model_type"] not in CONFIG_MAPPING:
        raise DubitoError(
            f"The encoder {name} has the architecture {config['model_type']!r}, which transformers "
            f"does not know. Upgrade transformers, or {_OWN_MODULE}."
        )
    return AutoConfig.for_model(**config)


def _load(
    spec: EncoderSpec, skeleton: Any, keys: Collection[str], folder: Path | None, **source: Any
) -> Encoder:
    """Through the library, which converts checkpoint names to whatever it uses in memory."""
    with _quiet():
        network, report = type(skeleton).from_pretrained(
            folder,
            config=skeleton.config,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # they are refused below, by name
            dtype=torch.float32,
            **source,
        )
    tower = image_tower(network)
    within = "" if tower is network else "vision_model."
    # A checkpoint for a task has the network under a prefix, and the task's own layers beside it.
    tops = {key.partition(".")[0] for key in keys}
    task = tops - {network.base_model_prefix} if network.base_model_prefix in tops else set()
    refuse_misfits(
        spec.name,
        missing=set(report["missing_keys"]) & tower.state_dict(prefix=within).keys(),
        leftover=(
            key.removeprefix(f"{network.base_model_prefix}.")
            for key in report["unexpected_keys"]
            if key.partition(".")[0] not in task
        ),
        misshapen=report["mismatched_keys"],
    )
    return TransformersEncoder(spec, network)


def _shapes(folder: Path) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    for path in sorted(folder.glob("model*.safetensors")):
        with safe_open(path, "pt") as file:
            shapes |= {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
    return shapes


def _shown_by(shapes: Mapping[str, list[int]], config: Mapping[str, Any]) -> dict[str, Any]:
    """What the weights leave in no doubt, and the config lacks."""
    registers = [shape[1] for key, shape in shapes.items() if key.endswith(".register_tokens")]
    if registers and registers[0] and config["model_type"] == "dinov2":
        return {"model_type": "dinov2_with_registers", "num_register_tokens": registers[0]}
    return {}


def _check_arguments(name: str, arguments: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    """The library would take a misspelt one in silence."""
    if arguments:
        known = _parsed(name, config)
        known = getattr(known, "vision_config", known)
        if unknown := [key for key in arguments if not hasattr(known, key)]:
            raise DubitoError(
                f"The encoder {name} has no argument {unknown[0]!r}. Check encoder_arguments."
            )


def _side(name: str, key: str, size: Any) -> Any:
    if not isinstance(size, list):
        return size
    if len(set(size)) != 1:
        raise DubitoError(
            f"The encoder {name} has the {key} {size}, and Dubito needs a square one. "
            "Choose another --encoder."
        )
    return size[0]


@contextmanager
def _quiet() -> Iterator[None]:
    """The library's own report would alarm users with spare weights, such as a classifier's."""
    from transformers.utils import logging as theirs

    verbosity, has_bars = theirs.get_verbosity(), theirs.is_progress_bar_enabled()
    theirs.set_verbosity_error()
    theirs.disable_progress_bar()
    try:
        yield
    finally:
        theirs.set_verbosity(verbosity)
        if has_bars:
            theirs.enable_progress_bar()
