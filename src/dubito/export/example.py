"""Predict images with the exported model beside this file. Research software, not a medical device.

    pip install onnxruntime numpy pillow
    python example.py IMAGE...

It reads 8-bit images such as JPEG and PNG, and decides each one alone. `dubito predict` also reads
DICOM and 16-bit images, and checks whether a batch differs from the calibration images.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports to Microsoft as soon as it loads
import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows' own tracing does not read the variable


def read(path: str, size: int) -> np.ndarray:
    """RGB from 0 to 1, as (3, size, size). Resize exactly like this, or the answers will change."""
    image = Image.open(path)
    if image.mode.startswith(("I", "F")) or ";16" in str(image.tile):  # Pillow hides 16-bit colour
        raise ValueError("it has more than 8 bits; use `dubito predict` for it")
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # which adds only previews
        raise ValueError("it has several frames")
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    colour, opacity = np.split(np.asarray(upright, np.float32) / 255, [3], axis=2)
    planes = (colour * opacity + (1 - opacity)).transpose(2, 0, 1)  # over white
    resized = (Image.fromarray(x).resize((size, size), Image.Resampling.BILINEAR) for x in planes)
    return np.stack([np.asarray(plane) for plane in resized])


def main(paths: list[str]) -> None:
    folder = Path(__file__).parent
    about = json.loads((folder / "export.json").read_text(encoding="utf-8"))
    session = onnxruntime.InferenceSession(folder / "model.onnx", None, ["CPUExecutionProvider"])
    for path in paths:
        try:
            inputs = {"pixels": read(path, about["image_size"])[None]}
        except (OSError, ValueError) as error:
            print(json.dumps({"path": path, "decision": "refer", "reason": f"unreadable: {error}"}))
            continue
        outputs = session.run(["prediction", "probabilities", "accepted"], inputs)
        index, probabilities, accepted = (output[0] for output in outputs)
        answer = {
            "path": path,
            "prediction": about["classes"][index],
            "confidence": float(probabilities[index]),
            "decision": "accept" if accepted else "refer",
        }
        print(json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
