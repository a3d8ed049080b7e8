"""The yardstick for prediction: load the images, and run the whole encoder once, in transformers.

Run: python benchmarks/plain_encoder.py CLASS_FOLDERS
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

BATCH = 8  # on a CPU, larger batches are slower
MEAN, DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

encoder = AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True).eval()
paths = sorted(Path(sys.argv[1]).glob("*/*"))
for start in range(0, len(paths), BATCH):
    images = [Image.open(x).convert("RGB").resize((224, 224)) for x in paths[start : start + BATCH]]
    pixels = (np.stack(images).astype(np.float32) / 255 - MEAN) / DEVIATION
    with torch.inference_mode():
        encoder(pixel_values=torch.from_numpy(pixels).permute(0, 3, 1, 2))
