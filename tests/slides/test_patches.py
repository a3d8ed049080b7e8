import pandas as pd
import pytest
from PIL import Image

import dubito

SCORES = ("0", "1+", "2+")


@pytest.fixture(scope="module")
def patches(tmp_path_factory, draw_slide):
    """Twelve patients, each with slides called A and B, and each slide with one blank patch."""
    folder, rows = tmp_path_factory.mktemp("patches"), []
    for number in range(24):
        patient, slide, score = f"p{number // 2}", "AB"[number % 2], SCORES[number % 3]
        (folder / f"{patient}{slide}").mkdir()
        for place, tint in enumerate([score] * 3 + ["0"] * 3 + [None]):
            name = f"{patient}{slide}/{place}.png"
            pixels = draw_slide([[tint]], seed=len(rows) if tint else 0)
            Image.fromarray(pixels).save(folder / name)
            rows.append((name, score, patient, slide, tint or "0"))
    table = pd.DataFrame(rows, columns=["image", "label", "patient", "Slide ID", "seen"])
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def train(folder, encoder, labels="labels.csv", **config):
    labels = labels and folder / labels
    return dubito.train(
        folder, labels=labels, encoder=encoder, method="softmax", tile=32, config=config
    )


@pytest.fixture(scope="module")
def patch_model(patches, tiny_vit):
    return train(patches, tiny_vit)


def test_slides_are_the_cases_and_patients_stay_together(patch_model, patches, tmp_path, tiny_vit):
    assert sum(sum(each.values()) for each in patch_model.record.counts.values()) == 24
    patch_model.save_splits(tmp_path / "splits.csv")
    splits = pd.read_csv(tmp_path / "splits.csv")
    assert len(splits) == 24 * 7
    assert splits.groupby("group").split.nunique().max() == 1
    assert splits.split.nunique() == 3
    again = train(patches, tiny_vit, tmp_path / "splits.csv")
    assert again.record.counts == patch_model.record.counts


def test_evaluation_aggregates_by_slide(patch_model, patches):
    table = dubito.evaluate(patch_model, patches, labels=patches / "labels.csv").to_pandas()
    assert (len(table), table.path[0], set(table.tiles)) == (24, "p0/A", {6})
    assert (table.prediction == table.label).mean() > 0.9


def test_prediction_groups_by_folder_by_table_or_by_mapping(run, patch_model, patches, tmp_path):
    patch_model.save(model := tmp_path / "model")
    table = pd.read_csv(patches / "labels.csv")[["image", "patient", "Slide ID"]]
    table.to_csv(tmp_path / "slides.csv", index=False)
    run("predict", model, patches, "--patches", "--out", tmp_path / "a.csv", "--maps", tmp_path)
    run("predict", model, patches, "--slides", tmp_path / "slides.csv", "--out", tmp_path / "b.csv")
    by_folder, by_table = (pd.read_csv(tmp_path / name) for name in ("a.csv", "b.csv"))
    assert len(by_folder) == 24
    pd.testing.assert_frame_equal(by_folder.drop(columns="path"), by_table.drop(columns="path"))
    (row,) = patch_model.predict({"first": patches / "p0A"}).rows()
    assert (row["path"], row["p_0"]) == ("first", pytest.approx(by_folder.p_0[0]))
    assert pd.read_csv(tmp_path / "p0A.tiles.csv").path[5] == str(patches / "p0A" / "5.png")
    assert "change nothing" in run("predict", model, patches, "--patches", "--mpp", 0.5).err
    assert "--patches" in patch_model.predict(patches / "p0A" / "0.png").reasons[0]


def test_patches_take_no_resolution(slide_model, patches):
    with pytest.raises(dubito.DubitoError, match="not cut again"):
        slide_model.predict({"first": patches / "p0A"}, mpp=0.5)
    with pytest.raises(dubito.DubitoError, match="not cut again"):
        dubito.evaluate(slide_model, patches, labels=patches / "labels.csv", mpp=0.5)


def test_a_damaged_patch_is_named_and_its_slide_is_not_scored(patch_model, patches, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"")
    (row,) = patch_model.predict({"one": [patches / "p0A", tmp_path / "bad.png"]}).rows()
    assert (row["status"], row["prediction"]) == ("error", None)
    assert "bad.png" in row["reason"]


def test_patches_with_labels_of_their_own_give_their_slide_its_label(patches, tiny_vit, caplog):
    model = train(patches, tiny_vit, table={"label_column": "seen"})
    assert "different labels" in caplog.text
    totals = pd.DataFrame(model.record.counts).sum(axis=1)
    assert totals.to_dict() == dict.fromkeys(SCORES, 8)


def test_patches_need_a_slide_column(patches, tiny_vit):
    with pytest.raises(dubito.DubitoError, match="`slide` column"):
        train(patches, tiny_vit, labels=None)
    with pytest.raises(dubito.DubitoError, match="'block'"):
        train(patches, tiny_vit, tiling={"slide_column": "block"})
