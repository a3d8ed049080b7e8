"""The yardstick for prediction: load the images, and run the whole encoder once, eagerly.

Run: python benchmarks/plain_encoder.py CLASS_FOLDERS
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

BATCH = 8  # on a CPU, larger batches are slower

encoder = AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True).eval()
mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
paths = sorted(Path(sys.argv[1]).glob("*/*"))
with torch.inference_mode():
    for start in range(0, len(paths), BATCH):
        images = [
            Image.open(path).convert("RGB").resize((224, 224))
            for path in paths[start : start + BATCH]
        ]
        pixels = (torch.from_numpy(np.stack(images)) / 255 - mean) / deviation
        encoder(pixel_values=pixels.permute(0, 3, 1, 2))
