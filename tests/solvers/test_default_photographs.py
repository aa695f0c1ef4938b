"""The default method on photographs, against the truth."""

import numpy as np
import pytest
from photographs import CAMERA, COFFEE, coverage, eight_bit, expose, rms
from scipy import ndimage

from vbdeblur import restore
from vbdeblur.pipeline import tiles


@pytest.mark.parametrize(("psf", "noise"), [("gauss:2", 2), ("disk:3", 1), ("motion:11,30", 3), ("gauss:1", 8)])
def test_it_beats_the_gaussian_prior_with_honest_error_bars(psf, noise):
    frame, truth = expose(CAMERA, psf, noise)
    result = restore(frame, psf)
    assert (result.method, result.warnings) == ("vb:patch", [])
    assert result.noise == pytest.approx(noise, rel=0.1)
    assert rms(result.mean, truth) < 0.88 * rms(restore(frame, psf, method="smooth").mean, truth)
    assert 0.9 < coverage(result, truth) < 0.99
    squares = (result.mean - truth) ** 2
    assert np.mean(squares / result.variance + np.log(result.variance)) < 1 + np.log(squares.mean()) - 0.3


def test_colour_beats_one_channel_at_a_time():
    frame, truth = expose(COFFEE, "gauss:1.5", 4)
    result = restore(frame, "gauss:1.5", channel_axis=-1)
    assert rms(result.mean, truth) < 0.97 * rms(restore(frame, "gauss:1.5", axes="YXC").mean, truth)
    assert 0.88 < coverage(result, truth) < 0.99


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (257, 1e4), (1, -300)])
def test_units_do_not_matter(scale, offset):
    frame, _ = expose(CAMERA[:80, :80], "disk:2", 2)
    plain, other = restore(frame, "disk:2"), restore(frame * scale + offset, "disk:2")
    assert rms((other.mean - offset) / scale, plain.mean) < 0.02
    assert other.variance / scale**2 == pytest.approx(plain.variance, rel=0.02)


def test_the_result_does_not_depend_on_the_cores():
    frame, _ = expose(CAMERA, "gauss:1.5", 2)
    one, two = (restore(frame, "gauss:1.5", jobs=jobs) for jobs in (1, 2))
    assert np.array_equal(one.mean, two.mean) and np.array_equal(one.variance, two.variance)


def test_tiles_leave_no_seam(monkeypatch):
    frame, _ = expose(np.tile(CAMERA, (1, 3)), "disk:3", 2)
    whole, nudged = restore(frame, "disk:3"), restore(frame, "disk:3.001")
    monkeypatch.setitem(tiles.BLOCK_PIXELS, 2, 200**2)
    tiled = restore(frame, "disk:3")
    # Any change at all rounds the network's 8 bits differently, and a seam must not stand out from that.
    seams, rounding = (np.sqrt(((r.mean - whole.mean) ** 2 / whole.variance).mean(0)) for r in (tiled, nudged))
    assert 0 < seams.max() < min(1.3 * rounding.max(), 0.3)
    seams, rounding = (abs(np.log(r.variance / whole.variance)).mean(0) for r in (tiled, nudged))
    assert seams.max() < min(2 * rounding.max(), 0.15)


def test_a_bright_edge_just_past_the_frame_leaves_no_ripples():
    scene = 0.6 * CAMERA
    scene[:, :7] = 255
    frame, truth = expose(scene, "motion:19,10", 1)
    plain, plain_truth = expose(0.6 * CAMERA, "motion:19,10", 1)
    error, least = restore(frame, "motion:19,10").mean - truth, restore(plain, "motion:19,10").mean - plain_truth
    assert rms(error[:, 8:]) < 1.3 * rms(least[:, 8:])


def test_strength_orders_the_sharpness():
    frame, _ = expose(CAMERA[:80, :80], "gauss:1.5", 3)
    edges = [rms(ndimage.laplace(restore(frame, "gauss:1.5", strength=k).mean)) for k in (0.3, 1, 3)]
    assert edges[0] < edges[1] < edges[2]


@pytest.mark.parametrize("psf", ["gauss:0", "gauss:0.5", "gauss:0.8"])
def test_texture_under_a_slight_blur_is_not_taken_for_noise(psf):
    frame, truth = expose(ndimage.zoom(CAMERA, 0.75, order=0), psf, 1.5)
    result = restore(frame, psf)
    assert result.noise < 2.5
    assert rms(result.mean, truth) < 1.1 * rms(frame, truth)


@pytest.mark.parametrize("seed", range(4))
def test_a_drawing_in_pure_colours_comes_back(seed):
    rng = np.random.default_rng(seed)
    drawing = np.kron(rng.random((5, 5, 3)) < (0.15, 0.5)[seed % 2], np.full((7, 7, 1), 255)).astype(np.uint8)
    assert rms(restore(drawing, "gauss:0.3", channel_axis=-1).mean.clip(0, 255), drawing) < 3


def test_dither_is_not_taken_for_noise():
    dither = (255 * (np.random.default_rng(0).uniform(0, 255, CAMERA.shape) < CAMERA)).astype(np.uint8)
    assert rms(restore(dither, "gauss:0.3").mean.clip(0, 255), dither) < 5


def test_a_faint_ramp_survives_channels_that_lie_far_apart():
    ramp = (np.add.outer(np.arange(40), np.arange(50))[..., None] + [50000, 9000, 100]).astype(np.uint16)
    assert rms(restore(ramp, "gauss:1", channel_axis=-1).mean, ramp) < 1


def test_linear_light_suits_a_blur_that_happened_before_the_curve():
    light, truth = expose((CAMERA / 255) ** 2.2, "disk:3")
    frame = eight_bit(255 * light.clip(0) ** (1 / 2.2) + np.random.default_rng(0).normal(0, 1, light.shape))
    truth = 255 * truth ** (1 / 2.2)
    result = restore(frame, "disk:3", linear_light=True, method="vb:patch")
    assert rms(result.mean, truth) < 0.9 * rms(restore(frame, "disk:3", method="vb:patch").mean, truth)
    assert coverage(result, truth) > 0.85


def test_a_flat_image_is_returned_as_it_is():
    assert rms(restore(np.full((40, 40), 77, np.uint8), "gauss:2").mean, 77) < 1e-3


def test_a_blown_out_area_stays_at_white_and_does_not_ring():
    scene = 0.6 * CAMERA
    scene[:, 70:] = 330
    frame, truth = expose(scene, "disk:4", 1)
    mean = restore(eight_bit(frame), "disk:4").mean
    assert rms(mean[:, 76:], 255) < 2
    assert rms((mean - truth)[:, :60]) < 1.15 * rms((restore(frame, "disk:4").mean - truth)[:, :60])  # unclipped


def test_paper_without_noise_is_not_taken_for_clipping():
    page = np.where(np.kron(np.random.default_rng(0).random((30, 30)) < 0.1, np.ones((3, 3))), 20.0, 224.0)
    frame, truth = expose(page, "gauss:0.6")
    for stored in (eight_bit(frame), frame.round(2).astype(np.float32)):
        assert rms(restore(stored, "gauss:0.6").mean, truth) < 0.4 * rms(frame, truth)
