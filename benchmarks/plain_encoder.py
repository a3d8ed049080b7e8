"""The yardstick for prediction: load the images, and run the whole encoder once.

Run: python benchmarks/plain_encoder.py CLASS_FOLDERS [ENCODER.onnx]
It runs through transformers, or in ONNX Runtime if it is given the encoder's graph.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

BATCH = 8  # on a CPU, larger batches are slower
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def in_transformers() -> Callable[[np.ndarray], object]:
    import torch
    from transformers import AutoModel

    encoder = AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True).eval()

    @torch.inference_mode()
    def encode(pixels: np.ndarray) -> object:
        return encoder(
            pixel_values=torch.from_numpy((pixels - MEAN) / DEVIATION).permute(0, 3, 1, 2)
        )

    return encode


def in_onnx_runtime(graph: str) -> Callable[[np.ndarray], object]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels.transpose(0, 3, 1, 2).copy()})


encode = in_onnx_runtime(sys.argv[2]) if sys.argv[2:] else in_transformers()
paths = sorted(Path(sys.argv[1]).glob("*/*"))
for start in range(0, len(paths), BATCH):
    images = [Image.open(x).convert("RGB").resize((224, 224)) for x in paths[start : start + BATCH]]
    encode(np.stack(images).astype(np.float32) / 255)
