"""Whether a model that was trained on small JPEG files knows the same scanner at other sizes.

Run: python benchmarks/saved_size.py data/melanoma --side 160
"""

import argparse
import io
from pathlib import Path

import numpy as np
from figures import header, rate, row
from PIL import Image

import dubito
from dubito.data.cases import Case
from dubito.data.dataset import open_dataset
from dubito.decision.reasons import Reason
from dubito.encoders.cache import FeatureCache

TRAINING, NEW = 300, 150  # patients, with one image each
QUALITY = 75  # Pillow's default


def saved(file: Path, side: int, resampling: str) -> Image.Image:
    jpeg = io.BytesIO()
    with Image.open(file) as image:
        resized = image.resize((side, side), Image.Resampling[resampling.upper()])
    resized.save(jpeg, "JPEG", quality=QUALITY)
    return Image.open(jpeg)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--side", type=int, default=224, help="of the training files")
    parser.add_argument("--resampling", default="bicubic", help="one of Pillow's filters")
    given = parser.parse_args()
    cases = open_dataset(given.data, given.labels).cases
    patients = list({case.group or case.path: case for case in cases}.values())
    shuffled = [patients[index] for index in np.random.default_rng(0).permutation(len(patients))]
    known, new = shuffled[:TRAINING], shuffled[TRAINING : TRAINING + NEW]
    images = [saved(case.source, given.side, given.resampling) for case in known]
    batches = {
        "As in training": [saved(case.source, given.side, given.resampling) for case in new],
        "Original": [case.source for case in new],
    }
    header("Full-size view", "New files", "Mean atypicality", "Unfamiliar", "Drift")
    for full_size in (True, False):
        config = {"options": {"full_size": full_size}, "damaged_copies": 2 * TRAINING}
        labels = [case.label for case in known]
        model = dubito.train(images, labels=labels, finetune=0, config=config)
        for name, sources in batches.items():
            parts = model.score([Case(name, x, "") for x in sources], cache=FeatureCache())
            result = dubito.Predictions.concatenate(list(parts))
            found, unfamiliar = result.evidence, result.referred_as(Reason.UNFAMILIAR)
            watch = model.record.policy.watch().count(found.atypicality, found.doubt, found.bands)
            mean = f"{found.atypicality.mean():.2f}"
            row(full_size, name, mean, rate(unfamiliar), "yes" if watch.warning() else "no")


if __name__ == "__main__":
    main()
