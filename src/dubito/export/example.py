"""Predict images with the exported model beside this file. Research software, not a medical device.

    pip install onnxruntime numpy pillow
    python example.py [--site NAME] IMAGE...

It reads whole 8-bit images such as JPEG and PNG, and decides each one alone. It does not run a
model of several images, volumes, regions or covariates. `dubito predict` does. That also reads
DICOM and 16-bit images, and checks whether a batch differs from the calibration images.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports to Microsoft as soon as it loads
import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows' own tracing does not read the variable


def read(path: str, size: int, reduces: bool) -> np.ndarray:
    """RGB from 0 to 1, as (3, size, size). Resize exactly like this, or the answers will change."""
    image = Image.open(path)
    if image.mode.startswith(("I", "F")) or ";16" in str(image.tile):  # Pillow hides 16-bit colour
        raise ValueError("it has more than 8 bits; use `dubito predict` for it")
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # which adds only previews
        raise ValueError("it has several frames")
    if reduces:  # a large JPEG is decoded at a half, a quarter or an eighth of its size
        image.draft(None, (2 * size, 2 * size))
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    if reduces and (block := min(upright.size) // (2 * size)) > 1:
        upright = upright.reduce(block)
    colour, opacity = np.split(np.asarray(upright, np.float32) / 255, [3], axis=2)
    planes = (colour * opacity + (1 - opacity)).transpose(2, 0, 1)  # over white
    resized = (Image.fromarray(x).resize((size, size), Image.Resampling.BILINEAR) for x in planes)
    return np.stack([np.asarray(plane) for plane in resized])


def main(paths: list[str], site: str | None = None) -> None:
    folder = Path(__file__).parent
    about = json.loads((folder / "export.json").read_text(encoding="utf-8"))
    settings, sites = about["settings"], about["sites"]
    if settings["parts"] or settings["table"]["region_column"] or about["task"]["covariates"]:
        sys.exit(
            "This example reads only single whole images, and this model takes several images, "
            "volumes, regions or covariates. Use `dubito predict`."
        )
    site = sites[0] if site is None and len(sites) == 1 else site
    if site not in sites:
        sys.exit(f"Give --site one of this model's sites: {[name for name in sites if name]}.")
    session = onnxruntime.InferenceSession(folder / "model.onnx", None, ["CPUExecutionProvider"])
    inputs = {}
    if "site" in [each.name for each in session.get_inputs()]:
        inputs["site"] = np.array([sites.index(site)], np.int64)
    for path in paths:
        try:
            inputs["pixels"] = read(path, about["image_size"], settings["decoding"] == "reduced")[
                None
            ]
        except (OSError, ValueError) as error:
            print(json.dumps({"path": path, "decision": "refer", "reason": f"unreadable: {error}"}))
            continue
        names = [each.name for each in session.get_outputs()]
        found = {name: x[0] for name, x in zip(names, session.run(names, inputs), strict=True)}
        for finding in about["findings"] or [None]:
            prefix = f"{finding}: " if finding else ""
            index = found[prefix + "prediction"]
            answer = {
                "path": path,
                **({"finding": finding} if finding else {}),
                "prediction": about["classes"][index],
                "confidence": float(found[prefix + "probabilities"][index]),
                "decision": "accept" if found[prefix + "accepted"] else "refer",
            }
            print(json.dumps(answer))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="+", metavar="IMAGE")
    parser.add_argument("--site", help="where the images come from, if the model has several")
    main(**vars(parser.parse_args()))
