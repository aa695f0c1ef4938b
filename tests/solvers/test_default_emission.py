"""The default method on stars, fibres and volumes."""

import imagecodecs
import numpy as np
import pytest
from photographs import CAMERA, counts, coverage, eight_bit, expose, rms
from scipy import ndimage, signal
from skimage import restoration

from vbdeblur import psf, restore


def fibres(shape, number, seed=0):
    rng, scene = np.random.default_rng(seed), np.zeros(shape)
    for _ in range(number):
        heading = 4 * rng.normal(size=(len(shape), 1)) + 0.2 * rng.normal(size=(len(shape), 300)).cumsum(1)
        path = rng.uniform(0, 200, (len(shape), 1)) + 0.3 * (heading / np.linalg.norm(heading, axis=0)).cumsum(1)
        np.add.at(scene, tuple(path.astype(int) % np.array(shape)[:, None]), 1)
    return ndimage.gaussian_filter(scene, 0.7)


@pytest.mark.parametrize("slope", [0, 1.5])
def test_stars_keep_their_flux_and_get_no_dark_rings(slope):
    sky = 60 + slope * np.indices((110, 110))[1]
    stars, fluxes = np.zeros(sky.shape), [6e3, 3e4, 2e5]
    stars[[30, 55, 80], [35, 75, 40]] = fluxes
    frame, truth = expose(sky + stars, "moffat:4,3")
    result, background = restore(counts(frame), "moffat:4,3"), expose(sky, "moffat:4,3")[1]
    light = result.mean - background
    assert result.method == "vb:emission" and result.converged
    # The prior widens a faint star a little, which adds about three deviations of its noise.
    assert 81 * ndimage.uniform_filter(light, 9)[truth > 1e3] == pytest.approx(fluxes, rel=0.02, abs=400)
    assert light.min() > -20


def test_stars_near_the_noise_are_not_taken_for_a_photograph():
    sky = np.full((300, 300), 400.0)
    sky[8::16, 8::16] += 450
    assert restore(counts(expose(sky, "moffat:3.5,3")[0]), "moffat:3.5,3").method == "vb:emission"


def test_fibres_beat_richardson_lucy_at_its_best():
    frame, truth = expose(600 * fibres((120, 120), 10) + 10, "gauss:1.8")
    image = counts(frame)
    result, padded = restore(image, "gauss:1.8"), np.pad(image, 16, "symmetric").astype(float)
    peers = (restoration.richardson_lucy(padded, psf("gauss:1.8"), n, clip=False) for n in (10, 20, 40, 80))
    assert result.method == "vb:emission"
    assert rms(result.mean, truth) < min(rms(peer[16:-16, 16:-16], truth) for peer in peers)
    assert coverage(result, truth) > 0.9


def test_a_dark_photograph_keeps_the_patch_prior():
    frame, _ = expose(255 * (CAMERA / 255) ** 5, "disk:3", 1)
    assert restore(frame, "disk:3").method == "vb:patch"


def test_a_dark_jpeg_keeps_the_patch_prior():
    frame, _ = expose(255 * (CAMERA / 255) ** 5, "disk:3", 2)
    assert (
        restore(imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(eight_bit(frame), 70)), "disk:3").method == "vb:patch"
    )


def test_a_volume_is_restored():
    kernel = ndimage.gaussian_filter(np.pad([[[1.0]]], [(6, 6), (4, 4), (4, 4)]), (2, 1.2, 1.2))
    frame, truth = expose(2000 * fibres((28, 36, 36), 4) + 5, kernel)
    result = restore(counts(frame), kernel)
    assert result.method == "vb:emission"
    assert rms(result.mean, truth) < 0.5 * rms(frame, truth) and coverage(result, truth) > 0.9


def test_a_widefield_volumes_noise_is_measured_through_its_haze():
    kernel = psf("widefield:na=1.4,wavelength=520,index=1.515,pixel=100,step=250")
    scene = np.pad(4e4 * fibres((8, 24, 24), 1), 4)
    result = restore(2 * counts(signal.fftconvolve(scene, kernel, "same") + 50), kernel)
    assert result.reports[0].gain == pytest.approx(2, rel=0.25) and not result.warnings


def test_stars_show_that_a_psf_is_far_too_wide():
    sky = np.full((90, 90), 30.0)
    sky[20::25, 20::25] = 1e5
    assert "PSF" in restore(counts(expose(sky, "gauss:1.5")[0]), "gauss:3").warnings[0]


def test_only_a_volume_that_is_dark_on_bright_gets_total_variation():
    kernel = ndimage.gaussian_filter(np.pad([[[1.0]]], 3), 1)
    bodies = fibres((20, 30, 30), 2)
    faint, dark = (counts(expose(400 + height * bodies, kernel)[0]) for height in (3, -300 / bodies.max()))
    assert [restore(stack, kernel, variance=False).method for stack in (faint, dark)] == ["vb:emission", "vb:tv"]
