"""The textbook methods on data that break their model of white noise and an exact PSF."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.data import camera
from solver_problems import observe, rms

import vbdeblur

pytestmark = pytest.mark.parametrize("method", ["smooth", "vb:tv"])


def photograph(noise):
    return observe(camera().reshape(256, 2, 256, 2).mean((1, 3))[20:196, 40:216], vbdeblur.psf("gauss:2"), noise)


def compressed(frame):
    file = io.BytesIO()
    Image.fromarray(frame.round().clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))


def smeared(frame):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=frame.shape), 0.7)
    return frame + 3 * noise / noise.std()


@pytest.mark.parametrize(("spoil", "noise"), [(compressed, 2), (smeared, 0)])
def test_correlated_noise_does_not_become_texture(method, spoil, noise):
    frame, truth = photograph(noise)
    frame = spoil(frame)
    result = vbdeblur.restore(frame, "gauss:2", method=method)
    assert rms(result.mean, truth) < 0.9 * rms(frame, truth)
    gentler = vbdeblur.restore(frame, "gauss:2", method=method, strength=0.25)
    assert rms(result.mean, truth) < rms(gentler.mean, truth)  # so what it sharpens is the scene
    assert np.mean((result.mean - truth) ** 2 < 1.96**2 * result.variance) > 0.9


@pytest.mark.parametrize("guess", ["gauss:1.7", "gauss:2.3", "disk:4"])
def test_a_psf_that_is_somewhat_wrong_still_helps(method, guess):
    frame, truth = photograph(1)
    assert rms(vbdeblur.restore(frame, guess, method=method).mean, truth) < 0.95 * rms(frame, truth)
