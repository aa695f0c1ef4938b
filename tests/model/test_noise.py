"""The noise model and the spectra, on data whose noise is known."""

import imagecodecs
import numpy as np
import pytest
from photographs import CAMERA, counts, eight_bit, expose
from scipy import ndimage

from vbdeblur import psf, restore
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.blocks import as_blocks
from vbdeblur.model.jpeg import rounding_variance
from vbdeblur.model.noise import Noise
from vbdeblur.model.spectrum import Spectra, fit_spectra


@pytest.mark.parametrize("spec", ["gauss:0.8", "motion:9,30", "gauss:5"])
@pytest.mark.parametrize("noise", [2, 20])
def test_white_noise_is_measured_under_any_blur(spec, noise):
    found = Noise.of([expose(CAMERA, spec, noise)[0]], psf(spec))
    assert found.typical**0.5 == pytest.approx(noise, rel=0.12) and found.gain == 0


@pytest.mark.parametrize("fault", ["bars", "wild", "star"])
def test_no_odd_thing_captures_the_noise(fault):
    frame = expose(CAMERA, "gauss:2", 2)[0]
    if fault == "bars":
        frame[:30] = frame[-30:] = 0
    elif fault == "wild":
        frame[40, 40] = 1e9
    else:
        frame[40:57, 40:57] += 1e7 * psf("gauss:2")
    assert restore(frame, "gauss:2", method="smooth").noise == pytest.approx(2, rel=0.1)


def test_a_few_photons_keep_their_flux():
    photons = counts(expose(CAMERA * 0.05 / CAMERA.mean(), "gauss:1.5")[0])
    result = restore(photons, "gauss:1.5")
    assert result.reports[0].gain == pytest.approx(1, rel=0.2)
    assert result.counts["clipped"] == result.counts["hot"] == 0
    assert result.mean.sum() == pytest.approx(photons.sum(), rel=0.05)


@pytest.mark.parametrize(("quality", "step"), [(50, 11), (75, 5.5), (85, 3.3), (None, 0)])
def test_jpegs_step_is_read_from_the_pixels(quality, step):
    image = eight_bit(expose(CAMERA, "gauss:1.5", 2)[0])
    if quality:
        image = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(image, quality))
    blocks = as_blocks([image[3:, 5:]], [(3, 5)])
    assert (12 * rounding_variance(blocks[None])) ** 0.5 == pytest.approx(step, rel=0.15)


@pytest.mark.parametrize("noise", [0, 0.5, 0.7, 1])
def test_faint_noise_does_not_pass_for_jpegs_rounding(noise):
    for spec in ("gauss:1.7", "disk:5", "motion:7,0"):
        assert rounding_variance(as_blocks([eight_bit(expose(np.tile(CAMERA, (3, 3)), spec, noise)[0])])[None]) == 0


def test_the_edges_of_noiseless_print_do_not_pass_for_shot_noise():
    ink = np.zeros((200, 200))
    ink[90:] = np.kron(np.random.default_rng(0).random((55, 100)) < 0.2, np.ones((2, 2)))
    result = restore(eight_bit(expose(20 + 200 * ink, "gauss:1")[0]), "gauss:1")
    assert result.reports[0].gain == 0 and result.method == "vb:patch"


@pytest.mark.parametrize(("smeared", "seed"), [(0, 0), (0, 1), (2e-4, 2)])
def test_spectra_are_recovered_from_a_gaussian_field(smeared, seed):
    true, kernel, grid = Spectra(0.01, 1.3, 0, 2e-5), psf("gauss:2"), Grid((256, 256), (1, 1))
    signal = true.scene(grid.laplacian) * power(grid.transfer(kernel))
    noise = true.white + smeared * np.exp(-0.6 * grid.laplacian)
    field = grid.filter(np.random.default_rng(seed).standard_normal(grid.shape), (signal + noise) ** 0.5)
    found = fit_spectra([field.astype(np.float32)], kernel, None)
    assert found.variance == pytest.approx(noise[signal > noise].mean(), rel=0.15)
    assert found.scene(np.array([0.05, 0.5])) == pytest.approx(true.scene(np.array([0.05, 0.5])), rel=0.2)
    assert (found.smeared > 1e-6) == (smeared > 0) and found.psf_error.found == 0


def test_a_barcode_does_not_contradict_its_exact_psf():
    bars = np.tile(np.repeat(np.random.default_rng(1).integers(0, 2, 90), 3) * 200.0 + 25, (120, 1))
    frame, truth = expose(bars, "motion:25,0", 2)
    result = restore(frame, "motion:25,0")
    assert result.reports[0].psf_error == 0 and not result.reports[0].notices
    assert np.std(result.mean - truth) < 0.4 * np.std(frame - truth)


def test_upsampled_chroma_noise_is_not_sharpened():
    grey = expose(np.tile(CAMERA, (2, 2)), "disk:12", 0.5)[0]
    blotches = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 5, (*grey.shape, 3)), (1.5, 1.5, 0))
    mean = restore(grey[..., None] + blotches - blotches.mean(2, keepdims=True), "disk:12", channel_axis=-1).mean
    assert np.std(mean[..., 0] - mean[..., 2]) < 2
