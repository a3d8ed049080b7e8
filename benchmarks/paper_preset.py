"""`--preset paper` at full size on a few dozen images, to see that it fits in memory.

Training is cut to a few epochs, so the predictions mean nothing. It needs 30 GB of free disk.
Run: python benchmarks/paper_preset.py data/melanoma/train
"""

import sys
import tempfile
from pathlib import Path

from processes import cost_of, link_sample

BRIEFLY = ("mapping_recipe.epochs=1", "denoiser_recipe.epochs=2")

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        images, model = (
            link_sample(Path(sys.argv[1]), 24, Path(scratch, "data")),
            Path(scratch, "model"),
        )
        settings = [f"--set=options.appendix.{setting}" for setting in BRIEFLY]
        train = ["train", images, "--out", model, "--preset", "paper", "--finetune", 1, *settings]
        print("Training and saving:", cost_of("-m", "dubito", *train), flush=True)
        print(f"On disk: {sum(file.stat().st_size for file in model.iterdir()) / 1e9:.1f} GB")
        rows = Path(scratch, "rows.csv")
        predict = ["predict", model, *sorted(images.glob("*/*"))[::6], "--out", rows]
        print("Loading and predicting four images:", cost_of("-m", "dubito", *predict))
        print(rows.read_text())
