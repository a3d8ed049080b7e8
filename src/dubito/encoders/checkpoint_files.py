"""What all libraries' checkpoints share: their files, and refusing weights that do not fit."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dubito.support.errors import DubitoError

OPEN_CLIP_WEIGHTS = "open_clip_model.safetensors"
HOW_TO_GIVE_ARGUMENTS = (
    "If its model card builds it with extra arguments, give each as "
    "--set encoder_arguments.NAME=VALUE."
)
# Heads, text towers, aids to pretraining, and tables of indices that older libraries stored.
_SPARE = re.compile(
    r"^(head|head_dist|classifier|pooler|text_model|text_projection|visual_projection)\."
    r"|(^|\.)(logit_scale|logit_bias|mask_token|position_ids|relative_position_index|attn_mask)$"
)


def read_json(path: Path) -> dict[str, Any]:
    """Less the local paths that transformers notes at any depth, which a model must not hold."""
    return json.loads(
        path.read_text(encoding="utf-8"),
        object_hook=lambda table: {k: v for k, v in table.items() if k != "_name_or_path"},
    )


def is_spare(key: str) -> bool:
    """Whether features are the same without this weight."""
    return bool(_SPARE.search(key))


def check_channels(name: str, channels: int) -> None:
    if channels not in (1, 3):
        raise DubitoError(
            f"The encoder {name} takes images of {channels} channels, and Dubito reads only grey "
            "and colour images. Choose another --encoder."
        )


def refuse_misfits(
    name: str,
    missing: Iterable[str],
    leftover: Iterable[str],
    misshapen: Iterable[tuple[str, Iterable[int], Iterable[int]]],
) -> None:
    """`misshapen` holds a weight's name, its shape in the file, and its shape in the network."""
    if shapes := sorted((key, list(stored), list(built)) for key, stored, built in misshapen):
        key, stored, built = shapes[0]
        raise DubitoError(
            f"The weights of the encoder {name} do not fit the network that its config describes: "
            f"{key} has the shape {stored}, but should have {built}. {HOW_TO_GIVE_ARGUMENTS}"
        )
    if unused := sorted(key for key in leftover if not is_spare(key)):
        raise DubitoError(
            f"The encoder {name} has {len(unused)} weights that the network in its config does not "
            f"use, such as {unused[0]}. Its features could be wrong without them, so it is "
            f"refused. {HOW_TO_GIVE_ARGUMENTS}"
        )
    if lacking := sorted(missing):
        raise DubitoError(
            f"The encoder {name} lacks {len(lacking)} of its weights, such as {lacking[0]}. "
            "They would start at random, so it is refused. Download or save it again."
        )
