"""Copy a data set of two classes, keeping few enough of one that it makes up 5% of each split.

Run: python benchmarks/thin.py data/melanoma malignant data/thinned
"""

import random
import shutil
import sys
from pathlib import Path

source, rare, out = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
draw = random.Random(0)
for split in ("train", "val", "test"):
    files = sorted((source / split).glob("*/*"))
    common = [file for file in files if file.parent.name != rare]
    kept = draw.sample([x for x in files if x.parent.name == rare], round(len(common) * 5 / 95))
    for file in common + kept:
        copy = out / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
