"""The default method: damaged copies, blind scores, weights, and bands of quality."""

import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, roc_auc_score

import dubito
from dubito.data.dataset import open_dataset
from dubito.decision.familiarity import unfamiliar_threshold
from dubito.encoders.features import Extractor
from dubito.encoders.loading import open_encoder
from dubito.evaluation.shifts import parse_shift
from dubito.heads import damage, fold_heads
from dubito.heads.fold_heads import FoldNetworks, FoldRidge, own_fold
from dubito.heads.optimisation import Examples, Recipe
from dubito.heads.stacking import stack_weights
from dubito.heads.typicality import BandTypicality
from dubito.model.inputs import load_batch
from dubito.storage.settings import resolve_settings
from dubito.training.features import encode_cases
from dubito.training.heads import plan_taps

SMALL = {"options": {"components": 24, "hidden": 16}, "backbone_images": 16}


@pytest.fixture(scope="module")
def unseen(make_images):
    return make_images(40, seed=77)


@pytest.mark.parametrize("kind", damage.KINDS)
def test_a_copy_depends_on_its_image_and_seed_alone(kind):
    image = torch.rand(3, 32, 32)
    first, again, other = (damage.damaged(image.clone(), kind, seed) for seed in (0, 0, 1))
    assert first.shape == image.shape and torch.equal(first, again)
    assert not torch.equal(first, image) and not torch.equal(first, other)


def test_each_ridge_is_that_of_the_other_folds(monkeypatch):
    monkeypatch.setattr(fold_heads, "_PENALTIES", (2.0,))
    x, labels, folds = torch.randn(60, 7), torch.arange(60) % 3, torch.arange(60) // 12
    ridge = FoldRidge(7, 3)
    errors = ridge.fit(x, labels, folds)
    padded, targets = np.hstack([x, np.ones((60, 1))]), np.eye(3)[labels] - 1 / 3
    theirs = Ridge(2.0, fit_intercept=False).fit(padded[folds != 1], targets[folds != 1])
    np.testing.assert_allclose(ridge(x)[:, 1] * errors.mean(), theirs.predict(padded), atol=1e-5)


def test_networks_that_memorise_noise_know_nothing_out_of_fold():
    x, labels, folds = torch.randn(200, 1, 64) / 8, torch.arange(200) % 2, torch.arange(200) // 40
    networks = FoldNetworks(1, 64, 32, 2)
    networks.fit("noise", x, labels, folds, Recipe(learning_rate=2e-2, patience=0))
    right = networks(x)[:, :, 0].argmax(-1) == labels[:, None]
    assert own_fold(right, (folds + 1) % 5).float().mean() > 0.9
    assert own_fold(right, folds).float().mean() < 0.62


def test_an_intercept_undoes_a_member_s_lean_to_one_class():
    random, lean = np.random.default_rng(0), np.array([0.8, -0.2, -0.6])
    labels = random.integers(0, 3, 20_000)
    logits = random.normal(size=(20_000, 3)) + np.eye(3)[labels] + lean
    weights, intercept = stack_weights(logits[:, None], labels, np.array([True]), shifts=True)
    assert [*weights, *intercept] == pytest.approx([1, *-lean], abs=0.05)


def test_weights_are_the_likeliest_and_a_misleading_member_gets_none():
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, 900)
    skills = np.array([2.0, 1.0, -0.5, 3.0])
    logits = random.normal(size=(900, 4, 3)) + skills[:, None] * np.eye(3)[labels][:, None]
    weights, intercept = stack_weights(logits, labels, np.array([True, True, True, False]))
    assert not intercept.any()
    assert weights[0] > weights[1] > 0.5 and weights[2] == weights[3] == 0

    def cost(w):
        p = torch.from_numpy(w @ logits[:, :2]).softmax(1)
        return log_loss(labels, p, normalize=False) + 4 * np.sum((w - 1 / 3) ** 2)

    np.testing.assert_allclose(approx_fprime(weights[:2], cost, 1e-6), 0, atol=0.05)


@pytest.mark.parametrize(
    ("shift", "quality"),
    [("noise=0.25", "noisy"), ("noise=1", "very noisy"), ("lowres=8", "blurred"),
     ("occlusion=0.12", "partly covered")],
)  # fmt: skip
def test_known_damage_is_graded_and_accepted_within_the_promise(model, unseen, shift, quality):
    paths = sorted(unseen.glob("*/*.png"))
    pixels = parse_shift(shift).apply(load_batch(paths, 32)).permute(0, 2, 3, 1).numpy()
    table = model.predict(pixels).to_pandas()
    wrong = table["prediction"] != [path.parent.name for path in paths]
    accepted = table["decision"] == "accept"
    assert (table["quality"] == quality).mean() > 0.7
    assert accepted.mean() > 0.7 and wrong[accepted].mean() <= 0.1
    assert quality in model.guarantee and "No other kind of damage" in model.guarantee


def test_piw_and_pv_are_larger_where_the_model_is_less_sure(model, make_images):
    table = model.predict(make_images(50, overlap=0.12, seed=5)).to_pandas()
    unsure = table["confidence"] < table["confidence"].median()
    assert min(roc_auc_score(unsure, table[name]) for name in ("piw", "pv")) > 0.9
    assert table["piw"].median() < 0.3


def test_labels_that_only_name_the_patient_certify_nothing(make_images, tiny_vit):
    """Each picture comes four times with a random label, which any leak would give away."""
    import pandas as pd
    from PIL import Image

    folder, random, rows = make_images(30, overlap=0.15), np.random.default_rng(0), []
    for patient, path in enumerate(sorted(folder.glob("*/*.png"))):
        label, pixels = random.choice(["a", "b"]), np.asarray(Image.open(path))
        for visit in range(4):
            Image.fromarray(np.roll(pixels, visit, 0)).save(folder / f"{patient}-{visit}.png")
            rows.append((f"{patient}-{visit}.png", label, f"p{patient}"))
        path.unlink()
    table = pd.DataFrame(rows, columns=["image", "label", "patient"])
    model = dubito.train(folder, labels=table, encoder=tiny_vit, max_error=0.2, config=SMALL)
    policy, counts = model.record.policy, model.record.counts
    assert policy.approximate and not any(counts["calibration"].values())
    assert not policy.certified and policy.certificate.units <= 60
    assert sum(policy.certificate.right_by_class.values()) < 0.7 * policy.certificate.units


@pytest.mark.parametrize(("count", "one_in"), [(400, 2), (20_000, 40)])
def test_another_scanners_texture_is_unfamiliar_but_a_resaved_image_is_not(count, one_in):
    """Scanner and resaving move the sharp feature equally far, in different directions."""
    scanner, resaving = 12 * torch.eye(40)[:2]

    def features(shift=0):
        return {"coarse": torch.randn(count, 40), "sharp": torch.randn(count, 40) + shift}

    known = features() | {damage.resaved_name("sharp"): features(resaving)["sharp"]}
    known[damage.resaved_name("sharp")][torch.arange(count) % one_in > 0] = 0  # no such copy
    good = torch.zeros(count, dtype=torch.long)
    check = BandTypicality({"coarse": 40}, 2, {"sharp": 40})
    examples = Examples(known, good, torch.arange(count), torch.device("cpu"))
    mark = check.fit(examples, good, torch.randint(5, (count,))).quantile(0.98)
    past = [(check(features(x), good) > mark).float().mean() for x in (0, resaving, scanner)]
    assert past[0] < 0.06 and past[1] < 0.06 and past[2] > 0.9

    at_that_site = unfamiliar_threshold(check(features(9 * scanner), good).numpy())
    foreign = features(9 * scanner) | {"coarse": torch.randn(count, 40) + 2 * scanner}
    assert (check(foreign, good) > at_that_site).float().mean() > 0.9


@pytest.mark.parametrize(("count", "one_in"), [(800, 1), (20_000, 20)])
def test_good_images_learn_from_resaved_copies_and_from_other_cameras(count, one_in):
    """Every second row is another camera's. Each change moves a feature in its own direction."""
    camera, resaving, scanner = 6 * torch.eye(40)[:3]
    kinds, good = torch.arange(count) % 2, torch.zeros(count, dtype=torch.long)
    has_copy = (torch.arange(count) % (2 * one_in) == 0)[:, None]
    known = {
        "x": torch.randn(count, 40) + kinds[:, None] * camera,
        damage.resaved_name("x"): (torch.randn(count, 40) + resaving) * has_copy,
    }
    check = BandTypicality({"x": 40}, 2, {})
    examples = Examples(known, good, torch.arange(count), torch.device("cpu"), damage=kinds)
    mark = check.fit(examples, good, torch.randint(5, (count,)))[kinds == 0].quantile(0.98)

    def unfamiliar(shift):
        return (check({"x": torch.randn(count, 40) + shift}, good) > mark).float().mean()

    assert unfamiliar(camera) < 0.15 and unfamiliar(resaving) < 0.15 and unfamiliar(scanner) > 0.5


def test_only_real_cases_get_a_resaved_copy(unseen, tiny_vit):
    settings = resolve_settings(config={"encoder": str(tiny_vit)})
    encoder, dataset = open_encoder(str(tiny_vit)), open_dataset(unseen)
    taps = plan_taps(encoder, settings)
    found = encode_cases(Extractor([encoder]), taps, dataset.cases[:4], "", settings, True)
    names = found.features.keys() - {tap.name for tap in taps}
    assert len(names) > 1
    for name in names:
        copies, own = found.features[name], found.features[name.removesuffix("-resaved")]
        assert torch.equal(copies.any(1), found.kinds == 0) and not torch.equal(copies, own)


def test_the_exact_certificate_stays_available(unseen, tiny_vit):
    config = SMALL | {"certificate": "exact"}
    model = dubito.train(unseen, encoder=tiny_vit, max_error=0.3, config=config)
    assert model.record.policy.certificate.units <= sum(model.record.counts["calibration"].values())
    assert "With 90% confidence" in model.guarantee and "approximate" not in model.guarantee


@pytest.mark.parametrize(("size", "full_size"), [(2, "auto"), (8, False)])
def test_images_too_small_for_any_view_are_refused(unseen, size, full_size):
    config = {"image_size": size, "options": {"full_size": full_size}}
    with pytest.raises(dubito.DubitoError, match="Raise image_size"):
        dubito.train(unseen, encoder=torch.nn.Flatten(), config=config)


def test_options_never_choose_the_method():
    assert resolve_settings().method == "robust"
    with pytest.raises(dubito.DubitoError, match="options of robust"):
        resolve_settings(config={"options": {"scales": [2, 4]}})
    with pytest.raises(dubito.DubitoError, match="approximate certificate needs"):
        resolve_settings(config={"certificate": "approximate", "finetune": 1})
