import shutil

import numpy as np
import pytest
import torch
from torch import nn

import dubito
from dubito.heads.papers import appendix
from dubito.storage.settings import parse_assignment, resolve_settings
from dubito.training import features as encoding


def small_network():
    return nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.ReLU())


@pytest.fixture(scope="module")
def few(make_images):
    return make_images(33, overlap=0.03)


def accuracy(model, folder):
    table = model.predict(folder).to_pandas()
    return np.mean([row.prediction in row.path for row in table.itertuples()])


@pytest.mark.parametrize("method", ["multiscale", "mc-dropout"])
def test_a_users_own_module_trains_saves_and_loads(few, tmp_path, method):
    module = small_network()
    before = module[0].weight.clone()
    config = {"image_size": 32, "finetuning": {"augment": True}}
    model = dubito.train(few, encoder=module, method=method, finetune=2, config=config)
    assert torch.equal(module[0].weight, before) and accuracy(model, few) > 0.9
    model.save(tmp_path / "model")
    with pytest.raises(dubito.DubitoError, match=r"dubito.load\(path, encoder=Sequential"):
        dubito.load(tmp_path / "model")
    loaded = dubito.load(tmp_path / "model", encoder=small_network())
    np.testing.assert_allclose(
        loaded.predict(few).probabilities, model.predict(few).probabilities, atol=1e-6
    )


class Flat(nn.Module):
    def __init__(self, sign=1.0, noise=0.0):
        super().__init__()
        self.layer, self.sign, self.noise = nn.Conv2d(3, 3, 16, 16), sign, noise

    def forward(self, x):
        x = self.layer(x).view(len(x), -1)
        return self.sign * x + self.noise * torch.randn_like(x)


def test_a_module_whose_code_changed_is_not_taken_for_the_old_one(few, tmp_path):
    def train(module, **more):
        return dubito.train(
            few, encoder=module, method="softmax", config={"image_size": 32}, **more
        )

    module = Flat()
    train(module).save(tmp_path / "model")
    module.sign = -1.0
    assert accuracy(train(module), few) > 0.9 and accuracy(train(module, finetune=1), few) > 0.9
    with pytest.raises(dubito.ModelFileError, match="computes other features"):
        dubito.load(tmp_path / "model", encoder=module)
    with pytest.raises(dubito.DubitoError, match="different features each time"):
        train(Flat(noise=1.0))


class Root(nn.Module):
    """Defined for every real image, but not for noise that passes below black."""

    def forward(self, x):
        return (x + 2.2).sqrt().mean((2, 3))


def test_features_that_are_not_numbers_are_refused_with_their_image(make_images):
    with pytest.raises(dubito.DubitoError, match=r"a damaged copy of benign/0\.png are NaN"):
        dubito.train(make_images(2), encoder=Root(), config={"image_size": 32})


def test_a_rare_class_keeps_its_natural_prevalence(make_images, tiny_vit):
    images = make_images(120, overlap=0.3)
    for path in sorted((images / "malignant").iterdir())[24:]:
        path.unlink()
    model = dubito.train(images, method="mc-dropout", encoder=tiny_vit)
    assert model.predict(images).probabilities[:, 1].mean() == pytest.approx(1 / 6, abs=0.08)


def test_changing_one_nested_option_keeps_its_siblings():
    change = parse_assignment("options.appendix.mapping_recipe.epochs=5")
    recipe = resolve_settings("paper", change).options["appendix"]["mapping_recipe"]
    assert (recipe["epochs"], recipe["learning_rate"]) == (5, 1e-5)


def test_fine_tuning_lowers_the_held_out_loss_of_independent_encoders(few, tiny_vit):
    config = {"options": {"members": 2}, "finetuning": {"learning_rate": 2e-3, "batch_size": 8}}
    model = dubito.train(few, method="deep-ensemble", encoder=tiny_vit, finetune=3, config=config)
    first, second = model.predictor.extractor.encoders
    assert not torch.equal(first.embed.weight, second.embed.weight)
    for curve in model.record.curves[:2]:
        assert curve.name.startswith("encoder") and curve.held_out[-1] < curve.held_out[0]


def test_fine_tuning_stops_early_where_there_is_nothing_to_learn(make_images, tiny_vit):
    config = {"finetuning": {"learning_rate": 1e-2, "patience": 2}}
    noise = make_images(25, overlap=5)
    curve = dubito.train(
        noise, method="softmax", encoder=tiny_vit, finetune=40, config=config
    ).record.curves[0]
    assert len(curve.held_out) == np.argmin(curve.held_out) + 3 < 40


def test_a_last_batch_of_one_does_not_reach_batch_norm(make_images):
    module = nn.Sequential(nn.Conv2d(3, 4, 32), nn.BatchNorm2d(4))  # one value for each image
    images = make_images(5)
    (images / "benign" / "0.png").unlink()
    config = {"image_size": 32, "finetuning": {"batch_size": 2}}
    model = dubito.train(images, encoder=module, method="softmax", finetune=1, config=config)
    assert sum(model.record.counts["fit"].values()) == 9
    assert np.isfinite(model.predict(images).probabilities).all()


def test_a_class_on_too_few_slides_is_reported_and_still_learned(
    make_images, tiny_vit, tmp_path, caplog
):
    images = make_images(30, ("benign", "malignant", "empty"), overlap=0.02)
    rows = [
        f"{name}/{i}.png,{name},s{i % slides}"
        for name, slides in {"benign": 10, "malignant": 10, "empty": 1}.items()
        for i in range(30)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label,slide", *rows]))
    model = dubito.train(
        images, labels=tmp_path / "labels.csv", encoder=tiny_vit, method="multiscale"
    )
    assert "'empty' lies on too few slides (1)" in caplog.text
    assert model.record.counts["tune"]["empty"] == 0 and accuracy(model, images / "empty") > 0.8


def test_the_papers_mappings_are_not_trained_again_after_a_stop(few, tiny_vit, monkeypatch):
    def logits():
        sizes = {"mapping_hidden": [8], "code_hidden": [4], "width": 4}
        options = {"blocks": 2, "appendix": sizes | {"denoiser_recipe": {"epochs": 1}}}
        model = dubito.train(few, method="ladine", encoder=tiny_vit, config={"options": options})
        return model.predict(few).samples.logits, model.record.curves

    first, curves = logits()  # never saved, so its checkpoints stay
    monkeypatch.setattr(appendix.WideMapping, "_train", lambda *_: pytest.fail("trained again"))
    again, curves_again = logits()
    assert torch.equal(first, again) and curves == curves_again


def test_every_path_may_start_from_the_home_folder(few, tiny_vit, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    shutil.copytree(few, tmp_path / "images")
    (tmp_path / "settings.toml").write_text('method = "softmax"')
    rows = [f"{name}/{i}.png,{name}" for name in ("benign", "malignant") for i in range(3)]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label", *rows]))
    model = dubito.train(
        "~/images", labels="~/labels.csv", config="~/settings.toml", encoder=tiny_vit
    )
    assert model.predict(["~/images", "~absent.png"]).unreadable.tolist() == [False] * 66 + [True]
    assert dubito.read_image("~/images/benign/0.png").shape == (32, 32, 3)


def test_features_held_on_disk_give_the_same_model(few, tiny_vit, monkeypatch):
    def probabilities():
        return dubito.train(few, method="softmax", encoder=tiny_vit).predict(few).probabilities

    in_memory = probabilities()
    monkeypatch.setattr(encoding, "_MOST_BYTES_IN_MEMORY", 0)
    np.testing.assert_allclose(probabilities(), in_memory, atol=1e-6)


def test_the_callers_random_state_and_gradient_mode_are_left_alone(few, tiny_vit):
    state = torch.get_rng_state()
    with torch.no_grad():
        model = dubito.train(few, method="softmax", encoder=tiny_vit)
    assert torch.equal(torch.get_rng_state(), state) and accuracy(model, few) > 0.9


def test_four_images_train_and_every_case_is_referred_with_its_prediction(make_images, tiny_vit):
    images = make_images(2)
    model = dubito.train(images, encoder=tiny_vit)
    table = model.predict(images).to_pandas()
    assert set(table["decision"]) == {"refer"} and table["prediction"].notna().all()
    assert table["reason"].str.match("uncertified|unfamiliar").all()


def test_arguments_beat_the_config_which_beats_the_preset(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('preset = "paper"\nfinetune = 2\nseed = 5\n[options.sampler]\ndraws = 7')
    settings = resolve_settings(None, config, {"seed": 6, "method": None})
    assert (settings.method, settings.finetune, settings.seed) == ("ladine", 2, 6)
    assert settings.options["sampler"] == {"draws": 7, "steps": 1000, "ancestral": True}
    assert settings.options["appendix"]["mapping_hidden"] == [4096, 2048, 128]
    assert parse_assignment("options.hidden=[8, 4]") == {"options": {"hidden": [8, 4]}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "magic"}, "Unknown method 'magic'.*multiscale"),
        ({"preset": "magic"}, "Unknown preset 'magic'.*paper"),
        ({"max_error": 5}, "max_error.*less than 1"),
        ({"sensitivity": {"cancer": 0.9}}, "'cancer'.*no such class"),
        ({"config": {"options": {"dropuot": 0.1}}}, "dropuot: no such setting"),
        ({"config": {"image_size": 30}}, "multiples of 4"),
        ({"config": {"finetuning": {"augment": True}}}, "Add --finetune"),
        ({"config": "absent.toml"}, "Cannot read absent.toml"),
        ({"device": "abacus"}, "abacus cannot be used"),
    ],
)
def test_bad_settings_are_named(few, tiny_vit, arguments, cause):
    with pytest.raises(dubito.DubitoError, match=cause):
        dubito.train(few, encoder=tiny_vit, **arguments)
