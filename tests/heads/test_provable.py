"""The proof, against attacks, brute force and exact arithmetic. The images are synthetic."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import dubito
from dubito.encoders.adapters import ThumbnailEncoder
from dubito.encoders.resizing import resize
from dubito.encoders.taps import FINAL
from dubito.evaluation.attacks.attack import parse_attack
from dubito.evaluation.attacks.threats import Target
from dubito.heads.attention import mean_weights, sum_by_case
from dubito.heads.base import HeadSpec
from dubito.heads.interval_bounds import BoundedNetwork, require_float32
from dubito.heads.provable import Provable, summarise_colours
from dubito.model.inputs import load_batch
from dubito.readers.several import MOST_PARTS

RADIUS = 0.03
BRIEFLY = {"image_size": 48, "options": {"hidden": [32, 16], "recipe": {"epochs": 20}}}

summarise = partial(summarise_colours, grid=4, ring_width=2)


@pytest.fixture(scope="module")
def provable(images):
    return dubito.train(images, method="provable", max_error=0.3, config=BRIEFLY)


@pytest.fixture(scope="module")
def unseen(make_images):
    return make_images(20, overlap=0.09, seed=7)


@pytest.fixture(scope="module")
def judged(provable, unseen):
    """Pixels, their answers, and the radii proved for them."""
    pixels = load_batch(sorted(unseen.glob("*/*")), provable.predictor.size)
    found = provable.predictor.of_output(0).assess(pixels)
    return pixels, found.predicted, found.proof.radius


class Logits(nn.Module):
    def __init__(self, predictor):
        super().__init__()
        self.predictor = predictor

    def forward(self, pixels):
        return (
            self.predictor.of_output(0)(pixels).logits[:, 0] / 100
        )  # or the toolbox's gradients underflow


def test_no_summary_moves_further_than_a_pixel():
    before = torch.rand(200, 3 * 32 * 32).double() * torch.rand(200, 1)
    change = 0.05 * (torch.rand(before.shape) < torch.rand(200, 1)).mul(2).sub(1).double()
    moved = (summarise(before + change) - summarise(before)).abs()
    assert 0.049 < moved.max() <= 0.05 + 1e-12


def test_the_summary_is_the_one_that_saved_models_learned_from():
    planes = np.random.default_rng(0).random((3, 32, 32))
    distance = np.linalg.norm(np.indices((32, 32)) - 15.5, axis=0)
    expected = []
    for plane in planes:
        expected += list(plane.reshape(4, 8, 4, 8).mean((1, 3)).flat)
        for inner in range(0, 22, 2):
            ring = plane[(inner < distance) & (distance < inner + 2)]
            expected += [ring.min(), ring.max()]
    np.testing.assert_allclose(summarise(torch.tensor(planes).view(1, -1))[0], expected)


def test_bounds_hold_at_every_corner_and_inside_a_box():
    network, low = BoundedNetwork([4, 8, 8, 3]), torch.randn(50, 4)
    high, classes = low + torch.rand(50, 4), torch.arange(50) % 3
    shares = torch.cat([torch.cartesian_prod(*[torch.tensor([0.0, 1])] * 4), torch.rand(200, 4)])
    logits = network(low.lerp(high, shares[:, None]))
    leads = logits[:, torch.arange(50), classes, None] - logits
    assert (network.least_leads(low, high, classes) <= leads.amin(0)).all()


def test_a_linear_networks_bound_is_its_closed_form():
    network, x = BoundedNetwork([5, 2]), torch.randn(9, 5)
    first, second = network.output.weight
    expected = -network(x).diff()[:, 0] - 0.1 * (first - second).abs().sum()
    found = network.least_leads(x - 0.1, x + 0.1, torch.zeros(9).long())[:, 1]
    np.testing.assert_allclose(found.detach(), expected.detach(), atol=1e-4)


def test_among_four_classes_the_radius_reaches_the_nearest_rival():
    options = Provable.Options(hidden=())
    taps = Provable.plan(ThumbnailEncoder.of_size(32), options, finetuned=False)
    method = Provable(HeadSpec(classes=4, taps=taps, widths={FINAL.name: 1}), options)
    method.centre.fill_(0.5)
    thumbnails = torch.rand(60, 3).mul(0.4).add(0.3).repeat_interleave(32 * 32, 1)
    logits, weight = method.logits(method.summarise(thumbnails)), method.network.output.weight
    best, classes = logits.max(1)
    distances = (best[:, None] - logits) / torch.cdist(weight, weight, p=1)[classes]
    nearest = distances.nan_to_num(nan=1).amin(1)
    short = nearest - method.prove({taps[0].name: thumbnails}, classes).radius
    assert short.min() > 0.9e-4 and short.max() < 2e-4
    assert not method.prove({taps[0].name: thumbnails}, (classes + 1) % 4).radius.any()


def test_nothing_is_proved_in_arithmetic_that_the_bounds_do_not_allow_for(provable, judged):
    with torch.autocast("cpu"), pytest.raises(dubito.DubitoError, match="needs float32"):
        provable.predictor.of_output(0).assess(judged[0])


def test_nothing_is_proved_from_a_thumbnail_of_fewer_bits(provable, judged):
    with torch.autocast("cpu"):
        features = provable.predictor.features(judged[0])
    features[FINAL.name] = features[FINAL.name].float()
    with pytest.raises(dubito.DubitoError, match="needs float32"):
        provable.predictor.of_output(0).assess_features(features)


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
def test_autocast_is_noticed_whatever_torchs_default_type_is(default):
    inputs = torch.zeros(1)
    torch.set_default_dtype(default)
    try:
        with torch.autocast("cpu"), pytest.raises(dubito.DubitoError, match="needs float32"):
            require_float32(inputs)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_the_encoders_precision_changes_no_answer_and_no_radius(
    precision, unseen, tiny_vit, monkeypatch
):
    monkeypatch.setattr("dubito.encoders.precision._NARROWEST", 1)
    monkeypatch.setattr("dubito.support.devices.cpu_has_bfloat16", lambda: True)
    options = {"method": "provable", "config": {"options": BRIEFLY["options"]}, "device": "cpu"}
    exact = dubito.train(unseen, encoder=tiny_vit, precision="float32", **options)
    rough = dubito.train(unseen, encoder=tiny_vit, precision=precision, **options)
    assert rough.predictor.extractor.arithmetic() == "bfloat16"
    first, second = (
        x.predict(unseen).to_pandas()[["prediction", "radius"]] for x in (exact, rough)
    )
    assert first.equals(second) and first["radius"].max() > RADIUS


def test_the_largest_image_and_case_round_within_what_is_set_aside():
    pixels = torch.rand(2, 3, 1024, 1024).mul(0.1).add(0.9)
    sizes = torch.tensor([MOST_PARTS])

    def summary(pixels):
        parts = resize(pixels, 32).flatten(1).repeat(MOST_PARTS // 2, 1)
        return summarise(sum_by_case(mean_weights(sizes)[:, None] * parts, sizes))

    assert (summary(pixels) - summary(pixels.double())).abs().max() < 1e-4 / 2
    with pytest.raises(dubito.DubitoError, match="smaller image_size"):
        Provable.plan(ThumbnailEncoder.of_size(1025), Provable.Options(), finetuned=False)


def test_bounds_allow_for_rounding():
    """A box of no width must still hold both the rounded result and the exact one."""
    network, x = BoundedNetwork([300, 64, 2]), 1000 * torch.randn(500, 300)
    bound = network.least_leads(x, x, torch.zeros(500).long())[:, 1]
    exact = copy.deepcopy(network).double()(x.double())
    for logits in (network(x), exact):
        assert (bound < -logits.diff()[:, 0]).all()


@pytest.mark.parametrize("attack", ["fgsm=0.03", "pgd=0.03", "apgd=0.03:20", "square=0.03:30"])
def test_our_attacks_flip_no_proved_case(attack, provable, judged):
    pixels, predicted, radii = judged
    targets = list(map(Target, pixels[:, None], predicted.tolist()))
    attacked = torch.cat(parse_attack(attack).on(provable.predictor.of_output(0), targets, 0))
    flipped = provable.predictor.of_output(0).assess(attacked).predicted != predicted
    assert flipped.any() and not flipped[radii >= RADIUS].any()


def test_an_independent_attack_fails_at_each_cases_own_radius_and_succeeds_past_it(
    provable, judged
):
    from art.attacks.evasion import ProjectedGradientDescentPyTorch
    from art.estimators.classification import PyTorchClassifier

    pixels, predicted, radii = (values[judged[2] > 0] for values in judged)
    network = Logits(provable.predictor)
    target = PyTorchClassifier(
        network, nn.CrossEntropyLoss(), pixels.shape[1:], 2, clip_values=(0, 1), device_type="cpu"
    )

    def flipped(factor):
        reach = (factor * radii).float().view(-1, 1, 1, 1).expand_as(pixels).numpy()
        attack = ProjectedGradientDescentPyTorch(
            target, eps=reach, eps_step=reach / 4, max_iter=10, batch_size=64, verbose=False
        )
        found = torch.from_numpy(attack.generate(pixels.numpy(), predicted.numpy()))
        return network(found).argmax(1) != predicted

    assert not flipped(1).any()
    assert flipped(1.25).float().mean() > 0.8


def test_the_radius_holds_for_the_image_before_it_is_resized(provable):
    random = np.random.default_rng(0)
    images = [np.full((101, 77, 3), colour, np.float32) for colour in random.random((12, 3))]
    before = provable.predict(images).to_pandas()
    for signs in ([1, 0, -1], [-1, 0, 1]):  # the tint gives the class
        moved = [
            (image + radius * np.array(signs)).clip(0, 1).astype(np.float32)
            for image, radius in zip(images, before["radius"], strict=True)
        ]
        assert provable.predict(moved).to_pandas()["prediction"].equals(before["prediction"])


def test_an_unproved_case_is_referred_under_any_rule(provable, unseen, tmp_path):
    (tmp_path / "empty.png").touch()
    for model in (provable, provable.calibrate(max_error="none")):
        table = model.predict([unseen, tmp_path / "empty.png"]).to_pandas()
        unproved, reasons = table["radius"] < RADIUS, table["reason"].str.partition(":")[0]
        assert list(table).index("radius") > list(table).index("prediction_set")
        assert "unproved" in set(reasons[unproved]) <= {"unproved", "unfamiliar"}
        assert "unproved" not in set(reasons[~unproved])
        assert "accept" in set(table["decision"])
        assert np.isnan(table["radius"].iloc[-1])


def test_the_certificate_counts_only_what_will_be_accepted(provable, images):
    cases = [case.source for case in provable._dataset.in_role("calibration")]
    accepted = provable.predict(cases).accepted
    assert provable.record.policy.certificate.accepted == accepted.sum() < len(cases)


def test_it_is_saved_without_an_encoder_and_evaluated(provable, unseen, tmp_path):
    provable.save(tmp_path / "model")
    assert sum(file.stat().st_size for file in (tmp_path / "model").iterdir()) < 300_000
    evaluation = dubito.evaluate(dubito.load(tmp_path / "model"), unseen)
    table, clean = evaluation.to_pandas(), evaluation.metrics["conditions"]["clean"]
    assert clean["referrals"]["unproved"] == table["reason"].str.startswith("unproved").sum()
    assert table["radius"].equals(
        provable.predict([unseen / path for path in table["path"]]).to_pandas()["radius"]
    )


def test_a_saved_model_keeps_its_summary_of_colours(provable, judged, tmp_path, monkeypatch):
    provable.save(tmp_path / "model")
    monkeypatch.setattr(Provable, "constants", {"grid": 2, "ring_width": 4})
    found = dubito.load(tmp_path / "model").predictor.of_output(0).assess(judged[0])
    assert found.proof.radius.equal(judged[2])


def test_a_model_that_always_gives_one_class_says_so(make_images, caplog):
    options = {"radius": 0.45, "clean_share": 0, "hidden": [4], "recipe": {"epochs": 20}}
    folder = make_images(20)
    for path in sorted(folder.glob("malignant/*"))[10:]:
        path.unlink()
    dubito.train(folder, method="provable", config={"image_size": 32, "options": options})
    assert "gives every training image the same class" in caplog.text


@pytest.mark.parametrize(("option", "flag"), [("tile", "--tile"), ("finetune", "--finetune")])
def test_what_the_proof_cannot_cover_is_refused(option, flag, images):
    with pytest.raises(dubito.DubitoError, match=f"provable .*{flag}"):
        dubito.train(images, method="provable", **{option: 32})


def test_a_study_refuses_an_operating_point_for_a_later_provable_method(unseen):
    options = {"folds": 2, "encoder": "thumbnail", "config": {"image_size": 32}}
    with pytest.raises(dubito.DubitoError, match="threshold cannot move"):
        dubito.study(
            unseen, method=["softmax", "provable"], operating_point={"malignant": 0.9}, **options
        )


def test_nothing_may_overrule_the_proved_answer_later(provable, unseen):
    with pytest.raises(dubito.DubitoError, match="threshold cannot move"):
        provable.calibrate(operating_point={"malignant": 0.9})
    with pytest.raises(dubito.DubitoError, match="cannot be adapted"):
        dubito.adapt(provable, unseen, site="B")


@pytest.mark.parametrize("methods", [["provable"], ["softmax", "provable"]])
def test_a_study_refuses_covariates_whichever_method_comes_first(methods, unseen, tiny_vit):
    paths = sorted(unseen.glob("*/*"))
    labels = pd.DataFrame(
        {"path": map(str, paths), "label": [x.parent.name for x in paths], "age": range(len(paths))}
    )
    config = {"table": {"covariates": ["age"]}}
    with pytest.raises(dubito.DubitoError, match="covariates could overrule"):
        dubito.study(
            unseen, labels=labels, method=methods, folds=2, encoder=tiny_vit, config=config
        )
