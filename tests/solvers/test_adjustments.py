"""Each correction to the network's mean or variance, on a case that fails without it."""

import numpy as np
import pytest
from photographs import CAMERA, coverage, eight_bit, expose, rms
from scipy import signal
from skimage import data

from vbdeblur import psf, restore


def held(result, truth):
    return (result.mean - truth) ** 2 <= 1.96**2 * result.variance


def test_print_that_the_blur_erased_has_wide_intervals():
    frame, truth = expose(data.page()[20:160, 100:300].astype(float), "disk:5", 2)
    assert coverage(restore(frame, "disk:5"), truth) > 0.88


def test_a_finer_grid_is_less_sure():
    fine, truth = expose(CAMERA[:136, :136], "gauss:1")
    frame = fine.reshape(len(fine) // 2, 2, -1, 2).mean((1, 3))
    frame += np.random.default_rng(0).normal(0, 1, frame.shape)
    assert coverage(restore(frame, "gauss:0.55", scale=2), truth) > 0.88


def test_a_hole_deeper_than_the_network_sees_is_less_sure():
    frame, truth = expose(data.camera()[200:460, 50:310].astype(float), "gauss:1.5", 2)
    known = np.ones(frame.shape, bool)
    known[40:200, 40:200] = False
    assert held(restore(frame, "gauss:1.5", mask=known), truth)[~known].mean() > 0.9


def test_detail_that_too_wide_a_psf_would_have_erased_is_kept():
    frame, truth = expose(CAMERA, "gauss:1.5", 1)
    assert rms(restore(frame, "gauss:2.5").mean, truth) < 0.94 * rms(frame, truth)


def test_too_narrow_a_psf_widens_the_intervals():
    frame, truth = expose(CAMERA, "gauss:3", 1)
    assert coverage(restore(frame, "gauss:1.5"), truth) > 0.5


@pytest.mark.parametrize("strength", [0.02, 50])
def test_another_strength_widens_the_intervals(strength):
    frame, truth = expose(CAMERA, "gauss:1.5", 2)
    assert coverage(restore(frame, "gauss:1.5", strength=strength), truth) > 0.92


def test_the_data_fix_the_total_light():
    frame, _ = expose(np.pad(np.full((30, 30), 250.0), 55) + 2, "gauss:2", 3)
    assert restore(frame, "gauss:2", method="vb:patch").mean.mean() == pytest.approx(frame.mean(), abs=0.01)


def test_a_clipped_lamp_has_a_variance_of_its_own():
    lamps = np.zeros_like(CAMERA)
    lamps[[40, 100, 70], [35, 50, 110]] = 4e4, 1e5, 7e4
    frame, truth = expose(0.5 * CAMERA + signal.fftconvolve(lamps, psf("disk:2"), "same"), "disk:4", 1)
    assert held(restore(eight_bit(frame), "disk:4"), truth)[truth > 255].mean() > 0.5


def test_what_is_left_of_stripes_is_in_the_intervals():
    scene = np.full((130, 130), 100.0)
    scene[40:90:16, 40:90:16] += 3e3
    frame, truth = expose(scene, "gauss:2", 1)
    frame += np.random.default_rng(1).normal(0, 4, (len(frame), 1))
    assert coverage(restore(frame, "gauss:2"), truth) > 0.99
