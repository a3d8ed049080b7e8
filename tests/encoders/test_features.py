import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image

from dubito.encoders.cache import FeatureCache, cache_key
from dubito.encoders.features import Extractor
from dubito.encoders.loading import open_encoder
from dubito.encoders.taps import FINAL, Tap, View, summarise_tokens

TAPS = [FINAL, Tap(form="summary", block=2), Tap(form="thumbnail", view=View(scale=4))]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path))
    return FeatureCache()


@pytest.fixture
def extractor(tiny_vit):
    encoder, encoded = open_encoder(tiny_vit), []
    encoder.register_forward_hook(lambda _, inputs, __: encoded.append(len(inputs[0])))
    extractor = Extractor([encoder])
    extractor.encoded = encoded
    return extractor


@pytest.fixture
def pixels():
    return torch.rand(5, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def assert_right(features, extractor, pixels):
    for name, expected in extractor(pixels, TAPS).items():
        np.testing.assert_allclose(features[name], expected, atol=1e-5)


def test_each_image_is_encoded_once_for_all_taps_and_runs(extractor, pixels, cache):
    extractor.cached(pixels[:3], TAPS, cache)
    features = extractor.cached(pixels.flip(0), TAPS, FeatureCache())
    assert extractor.encoded == [3, 2]
    assert_right(features, extractor, pixels.flip(0))


def test_other_weights_do_not_share_entries(extractor, pixels, cache, tiny_vit):
    extractor.cached(pixels, TAPS, cache)
    other = Extractor([open_encoder(tiny_vit)])
    other.encoders[0].blocks[0].expand.bias += 0.5
    assert_right(other.cached(pixels, TAPS, cache), other, pixels)


def test_a_module_that_computes_in_half_precision_can_be_cached(pixels, cache):
    class Half(torch.nn.Module):
        def forward(self, x):
            return x.half()

    extractor = Extractor([open_encoder(Half(), 32)])
    expected = ((pixels - extractor.encoders[0].mean) / extractor.encoders[0].std).mean((2, 3))
    features = extractor.cached(pixels, [FINAL], cache)
    np.testing.assert_allclose(features[FINAL.name], expected, atol=1e-3)


def test_a_damaged_entry_is_recomputed(extractor, pixels, cache):
    extractor.cached(pixels, TAPS, cache)
    with closing(sqlite3.connect(cache.path)) as database, database:
        database.execute("UPDATE features SET value = zeroblob(length(value)) WHERE rowid = 2")
    features = extractor.cached(pixels, TAPS, cache)
    assert extractor.encoded == [5, 1]
    assert_right(features, extractor, pixels)


def test_a_ruined_cache_file_is_replaced(extractor, pixels, cache, caplog):
    cache.path.write_bytes(b"not a database" * 500)
    features = extractor.cached(pixels, TAPS, cache)
    extractor.cached(pixels, TAPS, cache)
    assert extractor.encoded == [5] and "features are recomputed" in caplog.text
    assert_right(features, extractor, pixels)


def test_the_cache_keeps_its_newest_entries_within_its_limit(cache, monkeypatch):
    monkeypatch.setenv("DUBITO_CACHE_GB", "0.0005")
    cache, keys = FeatureCache(), [cache_key(str(number)) for number in range(200)]
    for key in keys:
        cache.write({key: key * 400})
    kept = cache.read(keys)
    assert cache.path.stat().st_size <= 510_000
    assert len(kept) > 30 and list(kept) == keys[-len(kept) :]


def test_a_view_averages_as_pillow_does(pixels):
    expected = Image.fromarray(pixels[0, 0].numpy()).resize((8, 8), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(View(scale=8).of(pixels)[0, 0], expected, atol=1e-6)


def test_averaging_a_views_colour_leaves_its_brightness(pixels):
    plain, averaged = (View(scale=8, colour_scale=side).of(pixels) for side in (None, 1))
    np.testing.assert_allclose(averaged.mean(1), plain.mean(1), atol=1e-6)
    tint = (averaged[:, 0] - averaged[:, 2]).flatten(1)
    assert tint.std(1).max() < 1e-6 < (plain[:, 0] - plain[:, 2]).flatten(1).std(1).min()


def test_a_standardised_view_ignores_brightness_and_contrast(pixels):
    view = View(scale=16, standardised=True, size=24)
    np.testing.assert_allclose(view.of(0.6 * pixels + 0.3), view.of(pixels), atol=0.01)


def test_a_summary_leaves_register_tokens_out():
    tokens = np.random.default_rng(0).normal(size=(2, 9, 4))
    expected = np.hstack([tokens[:, 0], tokens[:, 3:].mean(1), tokens[:, 3:].std(1)])
    np.testing.assert_allclose(summarise_tokens(torch.from_numpy(tokens), 3), expected)
