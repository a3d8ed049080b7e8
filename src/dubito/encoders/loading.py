"""Finding a pretrained encoder by name or folder, and rebuilding a saved one offline."""

import copy
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from dubito.encoders import vit
from dubito.encoders.adapters import CustomEncoder, TimmEncoder, TransformersEncoder
from dubito.encoders.base import IMAGENET_MEAN, IMAGENET_STD, Encoder, EncoderSpec
from dubito.support.errors import DubitoError
from dubito.support.locations import expanded

ALIASES = {
    "resnet-18": "timm/resnet18.a1_in1k",
    "resnet-50": "timm/resnet50.a1_in1k",
    "efficientnet-b0": "timm/efficientnet_b0.ra_in1k",
    "efficientnetv2-l": "timm/tf_efficientnetv2_l.in21k_ft_in1k",
    "deit-b": "timm/deit_base_patch16_224.fb_in1k",
    "vit-b": "google/vit-base-patch16-224",
    "swin-b": "timm/swin_base_patch4_window7_224.ms_in22k_ft_in1k",
    "convit-b": "timm/convit_base.fb_in1k",
}
USUAL_SIZE = 224


def open_encoder(source: str | Path | nn.Module, size: int | None = None) -> Encoder:
    """A pretrained encoder, frozen. Weights that fail to load are an error."""
    encoder: Encoder
    if isinstance(source, nn.Module):
        spec = EncoderSpec(library="custom", name=type(source).__name__, size=size or USUAL_SIZE)
        encoder = CustomEncoder(spec, copy.deepcopy(source).cpu())
    else:
        folder, name = _locate(str(source))
        try:
            encoder = _open_folder(folder, name)
        except DubitoError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise DubitoError(
                f"The encoder {source} cannot be loaded: {_first_line(error)}. It needs a "
                "config.json and safetensors weights, as saved by transformers or timm."
            ) from error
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
    if spec.library == "vit":
        return vit.VitEncoder(spec, weights).eval().requires_grad_(False)
    if spec.library == "timm":
        encoder = TimmEncoder(spec)
    elif spec.library == "transformers":
        encoder = TransformersEncoder(spec)
    elif module is not None:
        encoder = CustomEncoder(spec, copy.deepcopy(module).cpu())
    else:
        raise DubitoError(
            f"This model's encoder is your own module, {spec.name}, and a model holds no code. "
            f"Load it from Python: dubito.load(path, encoder={spec.name}(...))."
        )
    encoder.load_state_dict(weights)
    return encoder.eval().requires_grad_(False)


def _locate(source: str) -> tuple[Path, str]:
    """The encoder's folder, and a name for it that gives away no local path."""
    if expanded(source).is_dir():
        folder = expanded(source).resolve()
        return folder, folder.name
    name = ALIASES.get(source.lower(), source.removeprefix("hf-hub:").removeprefix("hf_hub:"))
    if name.count("/") > 1 or name.startswith(("/", ".", "~")):
        raise DubitoError(f"The encoder folder {source} does not exist.")
    if "/" not in name:
        name = _timm_repository(name)
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(name, f) for f in ("model.safetensors", "config.json")]
        if all(isinstance(file, str) for file in cached) and _downloaded_whole(Path(cached[0])):
            return Path(cached[0]).parent, name
        return Path(snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"])), name
    except Exception as error:  # the hub client's errors share no base class
        raise DubitoError(
            f"The encoder {name} is not a local folder and could not be downloaded: "
            f"{_first_line(error)}. Check the name and the connection, or give --encoder a folder."
        ) from error


def _downloaded_whole(weights: Path) -> bool:
    """Another program may have fetched the weights without their normalisation."""
    normalisation = weights.with_name("preprocessor_config.json")
    return normalisation.exists() or "architecture" in _read_json(weights.with_name("config.json"))


def _timm_repository(name: str) -> str:
    import timm

    with suppress(RuntimeError):
        known = timm.models.get_pretrained_cfg(name)
        if known is not None and known.hf_hub_id:
            return known.hf_hub_id
    raise DubitoError(
        f"Unknown encoder {name!r}. Give a local folder, a hub name such as "
        f"facebook/dinov2-small, a timm name, or one of: {', '.join(ALIASES)}."
    )


def _open_folder(folder: Path, name: str) -> Encoder:
    config = _read_json(folder / "config.json")
    if "architecture" in config:
        return _open_timm(folder, name, config)
    preprocessor = folder / "preprocessor_config.json"
    preprocessing = _read_json(preprocessor) if preprocessor.exists() else {}
    if not preprocessing.get("do_normalize", True):
        preprocessing = {"image_mean": (0, 0, 0), "image_std": (1, 1, 1)}
    spec = EncoderSpec(
        library="transformers",
        name=name,
        config={k: v for k, v in config.items() if k not in ("id2label", "label2id")},
        size=config.get("vision_config", config).get("image_size", USUAL_SIZE),
        mean=preprocessing.get("image_mean", IMAGENET_MEAN),
        std=preprocessing.get("image_std", IMAGENET_STD),
    )
    if vit.supports(config) and (folder / "model.safetensors").exists():
        with suppress(KeyError):  # another layout of the weights: leave it to the library
            weights = vit.rename(load_file(folder / "model.safetensors"), config)
            return vit.VitEncoder(spec.model_copy(update={"library": "vit"}), weights)
    from transformers import AutoModel

    network, loading = AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        dtype="float32",
    )
    encoder = TransformersEncoder(spec, network)
    _refuse_missing(name, set(loading["missing_keys"]) & set(network.state_dict()))
    return encoder


def _open_timm(folder: Path, name: str, config: dict[str, Any]) -> Encoder:
    trained = config.get("pretrained_cfg", config)
    arguments = config.get("model_args", {})
    size = arguments.get("img_size", trained.get("input_size", [USUAL_SIZE])[-1])
    size = size if isinstance(size, int) else size[-1]
    spec = EncoderSpec(
        library="timm",
        name=name,
        config={
            "architecture": config["architecture"],
            "model_args": arguments,
            "input_size": [3, size, size],
        },
        size=size,
        mean=trained.get("mean", IMAGENET_MEAN),
        std=trained.get("std", IMAGENET_STD),
    )
    encoder = TimmEncoder(spec)
    loaded = encoder.network.load_state_dict(load_file(folder / "model.safetensors"), strict=False)
    _refuse_missing(name, loaded.missing_keys)
    return encoder


def _choose_size(encoder: Encoder, wanted: int | None) -> None:
    size, patch = encoder.spec.size, encoder.patch
    if wanted is None:
        wanted = USUAL_SIZE // patch * patch if patch and size > USUAL_SIZE else size
    elif wanted != size and (patch is None or wanted % patch):
        allowed = f"multiples of {patch} pixels" if patch else f"only {size} pixels"
        raise DubitoError(f"image_size is {wanted}, but {encoder.spec.name} takes {allowed}.")
    encoder.spec = encoder.spec.model_copy(update={"size": wanted})


def _refuse_missing(name: str, keys: Iterable[str]) -> None:
    if missing := sorted(keys):
        raise DubitoError(
            f"The encoder {name} lacks {len(missing)} of its weights, such as {missing[0]}. "
            "They would start at random, so it is refused. Download or save it again."
        )


def _read_json(path: Path) -> dict[str, Any]:
    """Less the local paths that transformers notes at any depth, which a model must not hold."""
    return json.loads(
        path.read_text(encoding="utf-8"),
        object_hook=lambda table: {k: v for k, v in table.items() if k != "_name_or_path"},
    )


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
