"""Every pair of features works from training to its result, or is refused by the one table."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from PIL import Image

import dubito
from dubito.data.combinations import REFUSED

FEATURES = [
    *("classes", "findings", "covariates", "several images", "volumes", "regions", "slides"),
    *("sites", "fine-tuning", "study", "export", "attacks"),
]
PAIRS = [*combinations(FEATURES, 2), *(("worst part", x) for x in ("findings", "study", "attacks"))]
PAIRS.append(("slides", "adapt"))
PAIRS += [
    ("trials", x) for x in ("covariates", "volumes", "regions", "slides", "worst part", "study")
]
PATIENTS = 24
SMALL = {"options": {"full_size": False, "components": 8, "hidden": 4, "draws": 2}}
SMALL["options"]["recipe"] = {"epochs": 2}
SMALL |= {"backbone_images": 4, "damaged_copies": 8, "splits": {"test": 0}}
SETTINGS = {
    "classes": {"table": {"label_column": "label"}},
    "findings": {"table": {"findings": ["red", "blue"]}},
    "covariates": {"table": {"covariates": ["age"]}},
    "several images": {"table": {"case_column": "patient"}},
    "worst part": {"table": {"case_column": "patient", "case_label": "worst"}},
    "volumes": {"parts": {"limit": 2}},
    "regions": {"table": {"region_column": "box"}},
    "slides": {"tiling": {"tile": 32, "min_tissue": 0, "drop_blurred": False, "rule": "mean"}},
    "fine-tuning": {"finetune": 1},
}


def lay_out(folder, pair):
    """Synthetic textures. A red tint is the class `ill`, and each tint is a finding."""
    random, rows = np.random.default_rng(0), []
    cells = 16 if "slides" in pair else 8
    for patient in range(PATIENTS):
        red, blue = patient % 2, patient // 2 % 2
        for view in range(2 if {"several images", "worst part"} & set(pair) else 1):
            texture = np.kron(random.normal(0, 0.08, (2, cells, cells, 1)), np.ones((1, 4, 4, 1)))
            frames = (255 * (texture + np.add(0.3, [0.4 * red, 0, 0.4 * blue])).clip(0, 1)).round()
            name = f"{patient}-{view}.{'nrrd' if 'volumes' in pair else 'png'}"
            if "volumes" in pair:
                volume = sitk.GetImageFromArray(frames.astype(np.uint8), isVector=True)
                sitk.WriteImage(volume, folder / name)
            else:
                Image.fromarray(frames[0].astype(np.uint8)).save(folder / name)
            row = {"image": name, "patient": f"p{patient}", "age": 40 + patient, "box": "2,2,26,26"}
            row |= {"red": red, "blue": blue} if "findings" in pair else {}
            row |= {"label": ("healthy", "ill")[red]} if "findings" not in pair else {}
            row |= {"label": "ill"} if {"classes", "findings"} <= set(pair) else {}
            rows.append(row | ({"site": "AB"[patient // 4 % 2]} if "sites" in pair else {}))
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def is_right(rows):
    """Of each answer, by the patient's number in its path."""
    patients = rows["path"].map(lambda path: int(re.search(r"\d+", Path(path).name)[0]))
    bits = rows["finding"].map({"red": 1, "blue": 2}) if "finding" in rows else 1
    return rows["prediction"].isin(["ill", "present"]) == (patients & bits > 0)


def use(pair, folder, encoder, run):
    """The rows of each result that the pair gives."""
    from dubito.storage.settings import merge

    (data := folder / "data").mkdir()
    labels, config = lay_out(data, pair), SMALL
    for feature in pair:
        config = merge(config, SETTINGS.get(feature, {}))
    arguments = {"labels": labels, "encoder": encoder, "config": config}
    if "study" in pair:
        study = dubito.study(data, folds=2, **arguments)
        yield study.to_pandas()
        study.model.save(folder / "model")
    else:
        dubito.train(data, **arguments).save(folder / "model")
    model = dubito.load(folder / "model")
    assert bool(model.record.plan.kept) == ("trials" in pair)
    rows = model.predict(data, metadata=labels).to_pandas()
    assert len(rows) == PATIENTS * (2 if "findings" in pair else 1)
    yield rows
    if "adapt" in pair:
        dubito.adapt(model, data, labels=labels)
    if "attacks" in pair:
        found = dubito.evaluate(model, data, labels=labels, attacks="pgd=0.4:3", limit=6)
        clean, attacked = (x for _, x in found.to_pandas().groupby("condition", sort=False))
        assert is_right(attacked).mean() < is_right(clean).mean()
    if "export" in pair:
        if (done := run("export", folder / "model", "--out", folder / "export")).code:
            raise dubito.DubitoError(done.err)
        run("predict", folder / "export", data, "--metadata", labels, "--out", folder / "rows.csv")
        exported = pd.read_csv(folder / "rows.csv")
        np.testing.assert_allclose(exported["confidence"], rows["confidence"], atol=1e-3)
        assert list(exported["decision"]) == list(rows["decision"])


@pytest.mark.parametrize("pair", PAIRS, ids=" with ".join)
def test_a_pair_works_or_is_in_the_table(pair, tmp_path, tiny_vit, run, always_tune, monkeypatch):
    if "trials" in pair:
        always_tune(monkeypatch)
        monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "cache"))  # or a study finds a frozen one
    if reason := REFUSED.get(pair) or REFUSED.get(pair[::-1]):
        with pytest.raises(dubito.DubitoError, match=re.escape(reason[:60])):
            list(use(pair, tmp_path, tiny_vit, run))
    else:
        assert all(is_right(rows).mean() >= 0.7 for rows in use(pair, tmp_path, tiny_vit, run))
