import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats
from torchvision.transforms.v2 import functional as reference

from dubito.evaluation.shifts import SHIFT_NAMES, parse_shift
from dubito.support.errors import DubitoError

PIXELS = torch.rand(3, 3, 50, 70, generator=torch.Generator().manual_seed(0))
LEVELS = dict.fromkeys(SHIFT_NAMES, 0.25) | {"lowres": 4, "jpeg": 20, "blur": 1.5}


def shifted(text, pixels=PIXELS, seed=0):
    return parse_shift(text).apply(pixels, seed)


@pytest.mark.parametrize("name", SHIFT_NAMES)
def test_a_result_depends_on_the_image_alone(name):
    text, original = f"{name}={LEVELS[name]}", PIXELS.clone()
    batch = shifted(text)
    assert torch.equal(PIXELS, original) and not torch.equal(batch, PIXELS)
    assert torch.equal(batch[2:], shifted(text, PIXELS[2:]))
    assert torch.equal(batch, shifted(text, PIXELS.contiguous(memory_format=torch.channels_last)))
    assert name == "noise" or 0 <= batch.min() <= batch.max() <= 1


@pytest.mark.parametrize(
    "text",
    [f"{name}=0" for name in SHIFT_NAMES if name not in ("contrast", "gamma", "jpeg")]
    + ["lowres=1", "contrast=1", "gamma=1"],
)
def test_the_neutral_level_changes_nothing(text):
    pixels = PIXELS.clamp(min=1 / 255)
    torch.testing.assert_close(shifted(text, pixels), pixels)


def test_noise_is_gaussian_unclipped_and_fresh_for_each_image_and_seed():
    noisy = shifted("noise=0.5")
    noise = (noisy - PIXELS).flatten(1) / 0.5
    assert stats.kstest(noise.flatten(), "norm").pvalue > 0.001
    assert abs(np.corrcoef(noise)[0, 1]) < 0.04
    assert not torch.equal(noisy, shifted("noise=0.5", seed=1))
    assert torch.equal(shifted("clipped_noise=0.5"), noisy.clamp(0, 1))


def test_lowres_is_bilinear_without_antialiasing():
    def zoom(array, height, width):
        factors = (1, 1, height / array.shape[2], width / array.shape[3])
        return ndimage.zoom(array, factors, order=1, mode="nearest", grid_mode=True)

    expected = zoom(zoom(PIXELS.numpy(), 12, 17), 50, 70)
    np.testing.assert_allclose(shifted("lowres=4"), expected, atol=1e-4)


def test_tone_shifts():
    image = torch.tensor([0.1, 0.4, 1.0]).view(1, 3, 1, 1)
    assert shifted("contrast=0.5", image).flatten().tolist() == pytest.approx([0.3, 0.45, 0.75])
    assert shifted("contrast=2", image).flatten().tolist() == pytest.approx([0, 0.3, 1])
    assert shifted("brightness=-0.2", image).flatten().tolist() == pytest.approx([0, 0.2, 0.8])
    torch.testing.assert_close(shifted("gamma=1.5"), reference.adjust_gamma(PIXELS, 1.5))


def test_blur_agrees_with_torchvision():
    inside = (..., slice(8, -8), slice(8, -8))
    blurred = reference.gaussian_blur(PIXELS, [17, 17], [2.0, 2.0])
    torch.testing.assert_close(shifted("blur=2")[inside], blurred[inside])


def test_jpeg_equals_a_saved_file(tmp_path):
    reference.to_pil_image((PIXELS[0] * 255).round().byte()).save(tmp_path / "a.jpg", quality=20)
    with Image.open(tmp_path / "a.jpg") as saved:
        assert torch.equal(shifted("jpeg=20")[0], reference.pil_to_tensor(saved) / 255)


def test_occlusion_and_impulse_touch_their_share():
    covered = (shifted("occlusion=0.16") == 0).all(dim=1)
    assert covered.sum(dim=(1, 2)).tolist() == [20 * 28] * 3
    assert not torch.equal(covered[0], covered[1])
    speckled = shifted("impulse=0.2")
    for colour in (0, 1):
        assert (speckled == colour).all(dim=1).float().mean() == pytest.approx(0.1, abs=0.015)


def test_a_margin_surrounds_the_whole_image_made_smaller():
    inside = (..., slice(12, 37), slice(17, 52))
    for name, colour in {"margin": PIXELS.mean((2, 3), keepdim=True), "black-margin": 0}.items():
        expected = torch.zeros_like(PIXELS) + colour
        expected[inside] = reference.resize(PIXELS, [25, 35])
        torch.testing.assert_close(shifted(f"{name}=0.75"), expected)


def test_stain_changes_the_amount_of_a_pure_stain_and_leaves_glass_white():
    densities = torch.tensor([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78], [0] * 3])
    result = shifted("stain=0.3", (-densities).exp().T.reshape(1, 3, 1, 4))[0, :, 0].T
    gains = -result[:3].log() / densities[:3]
    torch.testing.assert_close(gains, gains[:, :1].expand(3, 3), atol=1e-4, rtol=0)
    assert 0.01 < (gains - 1).abs().max() <= 0.3
    assert result[3].tolist() == [1, 1, 1]


def test_the_typed_text_is_kept():
    shift = parse_shift("Clipped_Noise=.50")
    assert (shift.name, shift.level, shift.text) == ("clipped-noise", 0.5, "Clipped_Noise=.50")


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("fog=1", "noise, lowres, contrast"),
        ("noise", "noise=0.5"),
        ("noise=nan", "standard deviation"),
        ("noise=-1", "from 0"),
        ("jpeg=0.5", "from 1 to 100"),
        ("lowres=0.25", "lowres=4"),
    ],
)
def test_bad_shifts_name_the_remedy(text, remedy):
    with pytest.raises(DubitoError, match=remedy):
        parse_shift(text)
