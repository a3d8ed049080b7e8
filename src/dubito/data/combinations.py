"""The features that cannot be used together. Every other pair works, and a test tries each."""

from collections.abc import Collection

from dubito.support.errors import DubitoError

REFUSED = {
    ("classes", "findings"): (
        "A case has either one class (--label-column) or any number of findings (--findings). "
        "Leave out one of the two, or give each class a yes/no column as a finding."
    ),
    ("slides", "several images"): (
        "A slide (--tile) is already a case of many images, its tiles. Leave out --case-column. "
        "To gather patches into slides, use --set tiling.slide_column=NAME."
    ),
    ("slides", "volumes"): (
        "A slide (--tile) is one flat picture, and has no frames. Leave out the parts settings."
    ),
    ("slides", "regions"): (
        "A slide (--tile) is scored on all of its tissue, and not on a crop. Leave out "
        "--region-column, or cut the regions beforehand and give them as patches."
    ),
    ("slides", "ratings"): (
        "A slide (--tile) has no band of quality, since its poor tiles are left out. Leave out "
        "--quality-column."
    ),
    ("slides", "adapt"): (
        "A slide (--tile) is scored by a vote of its tiles, which has no head for adapt to "
        "correct. `dubito calibrate MODEL DATA --site NAME` certifies the model for another site "
        "as it is."
    ),
    ("slides", "export"): (
        "A slide (--tile) is too large to be the input of an ONNX graph. Run the model itself, "
        "with `dubito predict` or `dubito serve`."
    ),
}
# What a proof cannot cover. These limit one method, and not the features.
UNPROVABLE = {
    "slides": "proves the answer for one image, not for a slide's vote of tiles (--tile)",
    "covariates": "proves an answer from the image, which --covariates could overrule",
    "worst part": "proves an answer from the mean of a case's images, not for --case-label worst",
    "adapt": "proves its own answers, so they cannot be adapted (`dubito calibrate` adds a site)",
    "fine-tuning": "does not learn from an encoder, so --finetune would change nothing",
}


def refuse_pairs(used: Collection[str]) -> None:
    for (first, second), reason in REFUSED.items():
        if first in used and second in used:
            raise DubitoError(reason)
    for feature, reason in UNPROVABLE.items():
        if "provable" in used and feature in used:
            raise DubitoError(f"provable {reason}. Leave that out, or choose another method.")
