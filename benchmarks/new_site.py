"""The guarantee on a test split that differs from the training data, before and after `calibrate`.

Half of the test patients stand for a new site's labelled cases, and the others are evaluated.
Run: python benchmarks/new_site.py MODEL data/pneumonia data/pneumonia/labels.csv
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from figures import figure, header, row

import dubito

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "labels"):
        parser.add_argument(name)
    given = parser.parse_args()
    model, table = dubito.load(given.model), pd.read_csv(given.labels, dtype=str)
    test = table[table["split"] == "test"]
    site = test["patient"].isin(test["patient"].drop_duplicates().sample(frac=0.5, random_state=0))

    header("Calibrated on", "Evaluated on", "Target", "Accepted", "Error among them", "Drift")
    with tempfile.TemporaryDirectory() as scratch:
        tables = {
            name: Path(scratch, f"{name}.csv") for name in ("all", "one half", "the other half")
        }
        for path, rows in zip(tables.values(), (test, test[site], test[~site]), strict=True):
            rows.to_csv(path, index=False)
        trials = [("training split", model, "all"), ("training split", model, "the other half")]
        for target in (0.05, 0.1, 0.2):
            moved = model.calibrate(given.data, labels=tables["one half"], max_error=target)
            trials.append(("one half", moved, "the other half"))
        for source, each, name in trials:
            clean = dubito.evaluate(each, given.data, labels=tables[name]).metrics["conditions"][
                "clean"
            ]
            row(
                source,
                f"{name} ({clean['n']})",
                f"{each.settings.targets.max_error:.0%}",
                figure(clean, "coverage"),
                figure(clean, "accepted_error"),
                "warned" if clean["drift"] else "no warning",
            )
