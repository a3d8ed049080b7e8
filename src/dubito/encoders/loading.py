"""Opening a pretrained encoder by name or folder, and rebuilding a saved one offline."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dubito.encoders import vit
from dubito.encoders.adapters import THUMBNAIL, CustomEncoder, ThumbnailEncoder, TimmEncoder
from dubito.encoders.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    USUAL_SIZE,
    Channels,
    Encoder,
    EncoderSpec,
)
from dubito.encoders.checkpoint_files import OPEN_CLIP_WEIGHTS, read_json
from dubito.encoders.hub import first_line, known_arguments, locate, offline
from dubito.encoders.normalisation import Normalisation, settle
from dubito.encoders.timm_checkpoints import open_open_clip, open_timm
from dubito.encoders.transformers_checkpoints import open_transformers, rebuild_transformers
from dubito.encoders.tuned import Classifier, TunedEncoder, saved_networks
from dubito.support.errors import DubitoError


def open_encoder(
    source: str | Path | nn.Module,
    size: int | None = None,
    mean: Channels | None = None,
    std: Channels | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Encoder:
    """A pretrained encoder, frozen. Weights that fail to load are an error.

    `mean`, `std` and the architecture's `arguments` beat those in the encoder's own files.
    """
    encoder: Encoder
    given = Normalisation(mean, std)
    if isinstance(source, nn.Module):
        if arguments:
            raise DubitoError("encoder_arguments cannot change your own module. Leave them out.")
        name = type(source).__name__
        normalisation = settle(name, given, Normalisation(IMAGENET_MEAN, IMAGENET_STD))
        spec = EncoderSpec(library="custom", name=name, size=size or USUAL_SIZE, **normalisation)
        encoder = CustomEncoder(spec, copy.deepcopy(source).cpu())
    elif source == THUMBNAIL:
        encoder = ThumbnailEncoder.of_size(size or USUAL_SIZE)
    else:
        folder, name, commit = locate(str(source))
        try:
            with offline():
                encoder = _open_folder(
                    folder, name, given, {**known_arguments(name), **(arguments or {})}
                )
        except DubitoError:
            raise
        except Exception as error:  # each library has errors of its own for a config it rejects
            remedy = "Download or save it again. If that does not help, choose another --encoder"
            remedy = "Check encoder_arguments" if arguments else remedy
            cause = f"its files lack {error}" if isinstance(error, KeyError) else first_line(error)
            raise DubitoError(
                f"The encoder {source} cannot be loaded: {cause}. {remedy}."
            ) from error
        encoder.spec = encoder.spec.model_copy(update={"commit": commit})
        _choose_size(encoder, size)
    if encoder.spec.library != "vit" and not encoder.matches(encoder.signature()):
        raise DubitoError(
            f"The encoder {encoder.spec.name} gives different features each time it sees an image, "
            "even in eval mode. Switch off its masking or dropout, or choose another."
        )
    return encoder.eval().requires_grad_(False)


def rebuild_encoder(
    spec: EncoderSpec, weights: Mapping[str, Tensor], module: nn.Module | None = None
) -> Encoder:
    """A saved encoder, with no download. A custom one needs `module` for its architecture."""
    encoder: Encoder
    if spec.library == "tuned":
        base, saved = EncoderSpec.model_validate(spec.config["base"]), saved_networks(spec, weights)
        networks = [Classifier(rebuild_encoder(base, own, module), head) for own, head in saved]
        return TunedEncoder(spec, networks).eval().requires_grad_(False)
    if spec.library == "vit":
        return vit.VitEncoder(spec, weights).eval().requires_grad_(False)
    if spec.library == "transformers":
        with offline():
            return rebuild_transformers(spec, weights).eval().requires_grad_(False)
    if spec.library == "timm":
        encoder = TimmEncoder(spec)
    elif spec.library == "thumbnail":
        encoder = ThumbnailEncoder(spec)
    elif module is not None:
        encoder = CustomEncoder(spec, copy.deepcopy(module).cpu())
    else:
        raise DubitoError(
            f"This model's encoder is your own module, {spec.name}, and a model holds no code. "
            f"Load it from Python: dubito.load(path, encoder={spec.name}(...))."
        )
    encoder.load_state_dict(weights)
    return encoder.eval().requires_grad_(False)


def _open_folder(
    folder: Path, name: str, given: Normalisation, arguments: dict[str, Any]
) -> Encoder:
    if (folder / "config.json").exists() and any(folder.glob("model*.safetensors")):
        is_timm = "architecture" in read_json(folder / "config.json")
        return (open_timm if is_timm else open_transformers)(folder, name, given, arguments)
    if (folder / "open_clip_config.json").exists() and (folder / OPEN_CLIP_WEIGHTS).exists():
        return open_open_clip(folder, name, given, arguments)
    raise DubitoError(
        f"The encoder {name} cannot be loaded: it needs config.json and model.safetensors from "
        f"transformers or timm, or open_clip_config.json and {OPEN_CLIP_WEIGHTS}. Weights in .bin, "
        ".pt or .pth files are pickles, which Dubito never opens. Convert them to safetensors, as "
        "docs/training.md shows."
    )


def _choose_size(encoder: Encoder, wanted: int | None) -> None:
    size, patch = encoder.spec.size, encoder.patch
    if wanted is None:
        wanted = USUAL_SIZE // patch * patch if patch and size > USUAL_SIZE else size
    elif wanted != size and (patch is None or wanted % patch):
        allowed = f"multiples of {patch} pixels" if patch else f"only {size} pixels"
        raise DubitoError(f"image_size is {wanted}, but {encoder.spec.name} takes {allowed}.")
    encoder.spec = encoder.spec.model_copy(update={"size": wanted})
