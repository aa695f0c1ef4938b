"""The parts of vb:emission against independent truth, and its promises with the noise given."""

import numpy as np
import pytest
from photographs import counts, coverage, expose, rms
from scipy import ndimage, signal

from vbdeblur import psf, restore
from vbdeblur.bench import photometry
from vbdeblur.linalg import stencils
from vbdeblur.operators.convolution import Convolution


def emission(frame, kernel, **options):
    """With the noise of photon counts."""
    noise = np.sqrt(ndimage.gaussian_filter(frame.astype(float), 1.2).clip(1))
    return restore(frame, kernel, method="vb:emission", noise=noise, keep_hot_pixels=True, **options)


@pytest.mark.parametrize("shape", [(1, 5), (2, 3), (7, 1, 4), (160, 40, 40)])
def test_the_stencils_are_scipys_whole_or_in_slabs(shape):
    image = np.random.default_rng(0).random(shape)
    rough, soft = stencils.in_slabs(lambda a: (stencils.free_laplacian(a), stencils.neighbour_mean(a)), [image], 2, 1)
    assert np.allclose(rough, -ndimage.laplace(image))
    assert np.allclose(soft, ndimage.gaussian_filter(image, (2 * np.log(2)) ** -0.5, radius=1))
    assert np.allclose(stencils.transport(image, np.ones(shape), [1] * len(shape)), rough)


@pytest.mark.parametrize("shape", [(1, 5), (2, 40, 31)])
def test_box_sums_are_scipys(shape):
    image = np.random.default_rng(0).random(shape)
    for side, total in zip((3, 9, 27), stencils.box_sums(image, 3), strict=True):
        assert np.allclose(total, side**2 * ndimage.uniform_filter(image, side, axes=(-2, -1)))


@pytest.mark.parametrize(("frame", "kernel"), [((20, 17), (5, 4)), ((6, 7), (41, 30)), ((5, 9, 8), (9, 13, 13))])
def test_a_confined_scene_is_dark_beyond_its_margins(frame, kernel):
    rng = np.random.default_rng(0)
    kernel = rng.random(kernel) * ndimage.gaussian_filter(signal.unit_impulse(kernel, "mid"), 2)
    blur = Convolution(kernel, frame).confined([2] * len(frame))
    scene = rng.random(blur.scene_shape)
    assert np.allclose(blur.apply(scene), ndimage.convolve(scene, kernel, mode="constant")[blur.frame])


@pytest.mark.parametrize("signal_to_noise", [3, 10, 100, 1000])
def test_a_stars_flux_is_linear_with_an_honest_error_bar(signal_to_noise):
    trial = photometry.TRIALS["Stars"]._replace(shape=(196, 196))
    row = photometry.measure(trial, signal_to_noise, "vb:emission")
    assert abs(row.ratio - 1) < 0.002 + 3 * row.doubt and 0.6 < row.errors < 1.4


def test_faint_extended_light_is_kept():
    down, right = np.indices((120, 120)) - 60
    glow = 3 * np.exp(-(down**2 + right**2) / 200)  # at most 0.3 of the noise
    frame, truth = expose(100 + glow, "gauss:2")
    frame, inside = counts(frame), truth > 100.1
    assert emission(frame, "gauss:2").mean[inside].mean() == pytest.approx(frame[inside].mean(), abs=0.1)  # of 1.2


@pytest.mark.parametrize("flux", [3e4, 3e5, 3e6])
def test_a_star_between_pixels_digs_no_ring_in_a_galaxy(flux):
    down, right = np.indices((90, 90))
    galaxy, radius = 50 + 400 * np.exp(-np.hypot(down - 40, right - 35) / 25), np.hypot(down - 40.5, right - 55.5)
    star = (1 + radius**2 * (2 ** (1 / 3) - 1) / 1.5**2) ** -3
    frame = np.random.default_rng(0).poisson(ndimage.convolve(galaxy, psf("moffat:3")) + flux * star / star.sum())
    ring = (radius > 2.2) & (radius < 3.8)
    assert np.median(emission(frame, "moffat:3").mean[ring] / galaxy[ring]) > 0.85


def test_a_bright_body_on_black_is_covered_inside_and_out():
    body = ndimage.gaussian_filter(1.0 * (np.hypot(*np.indices((140, 140)) - 50) < 42), 0.7)
    frame, truth = expose(4000 * body + 0.5, "moffat:4")
    frame = counts(frame)
    result = emission(frame, "moffat:4")
    assert rms(result.mean, truth) < 0.5 * rms(frame, truth) and coverage(result, truth) > 0.9


def test_the_haze_goes_back_into_a_nucleus():
    depth, down, right = np.indices((16, 40, 40))
    nucleus = ((depth - 8) / 4) ** 2 + ((down - 20) / 11) ** 2 + ((right - 20) / 9) ** 2 < 1
    spec = "widefield:1.3,500,1.515,130,300"
    kernel = restore(np.ones(nucleus.shape), spec, method="tikhonov", weight=1.0, variance=False).psf
    result = emission(counts(signal.fftconvolve(3000.0 * nucleus, kernel, "same") + 100), spec)
    assert result.mean[nucleus].mean() == pytest.approx(3100, rel=0.15) and abs(np.median(result.mean) - 100) < 10
    assert np.mean((abs(result.mean - 3100) < 1.96 * np.sqrt(result.variance))[nucleus]) > 0.9


def test_draws_have_the_maps_variance():
    scene = np.full((70, 70), 50.0)
    scene[20, 20], scene[45, 30:60] = 1e5, 2000
    result = emission(counts(expose(scene, "gauss:1.7")[0]), "gauss:1.7")
    ratios = result.draws(300).var(0) / result.variance
    assert np.median(ratios) == pytest.approx(1, abs=0.05) and np.mean(abs(np.log(ratios)) < 0.3) > 0.9


def test_a_hole_is_filled_and_is_less_certain():
    frame = counts(expose(np.pad([[3e4]], 40) + 100, "gauss:1.5")[0])
    mask = np.ones(frame.shape, bool)
    mask[5:25, 5:25] = False
    result = emission(frame, "gauss:1.5", mask=mask)
    assert abs(result.mean[~mask] - 100).max() < 10 and 5 < np.sqrt(result.variance[15, 15]) < frame.max()


@pytest.mark.parametrize("seed", range(40))
def test_any_scene_blur_and_size_stays_in_bounds(seed):
    rng = np.random.default_rng(seed)
    spec = rng.choice(["gauss:0", "gauss:0.6", "gauss:1", "gauss:4", "disk:3", "motion:15,30", "box:2", "airy:2"])
    shape = np.add(psf(spec).shape, rng.choice([0, 1, 5, 40, 40, 40], 2))
    points = 10 ** rng.uniform(0, rng.uniform(1, 7), shape) * (rng.random(shape) < 10 ** rng.uniform(-3, 0))
    scene = points + 10 ** rng.uniform(-1, 4) * np.linspace(rng.random(), 1, shape[1])
    frame = rng.poisson(expose(scene, spec)[0].clip(0))
    mask = rng.random(frame.shape) >= rng.choice([0, 0.1]) * (frame.size > 9)
    result = emission(frame, spec, mask=mask)
    assert np.isfinite(result.variance).all() and result.variance.min() > 0
    assert abs(result.mean).max() < 2 * scene.max() + 5 * scene.max() ** 0.5 + 2 * frame.max()


def test_a_crowd_of_stars_is_covered():
    rng = np.random.default_rng(0)
    stars = ndimage.gaussian_filter(400 * rng.lognormal(0, 0.6, (130, 130)) * (rng.random((130, 130)) < 0.04), 0.5)
    frame, truth = expose(stars + 5, "gauss:1.8")
    assert coverage(emission(counts(frame), "gauss:1.8"), truth) > 0.87


def test_the_shot_noise_of_a_galaxy_is_covered():
    scene = 3 + 30 * np.exp(-(np.hypot(*np.indices((130, 130)) - 65) ** 2) / 800)
    scene[10::22, 10::22] += 2e4
    frame, truth = expose(scene, "gauss:0.7")
    result, disc = emission(counts(frame), "gauss:0.7"), (truth > 18) & (truth < 40)
    assert np.mean((abs(result.mean - truth) < 1.96 * np.sqrt(result.variance))[disc]) > 0.9


@pytest.mark.parametrize("outside", [1.0, 1.3, 1.6])
def test_a_bright_star_just_past_the_edge_stays_there(outside):
    down, right = np.indices((77, 77))
    frame, truth = expose(50 + 1e7 * np.exp(-((down - 8 + outside) ** 2 + (right - 40.3) ** 2) / 0.6), "gauss:2")
    frame = np.random.default_rng(0).poisson(frame)
    assert rms(emission(frame, "gauss:2").mean, truth) < 0.7 * rms(frame, truth)


@pytest.mark.parametrize("spec", ["gauss:1.2", "gauss:2", "gauss:3.1", "moffat:5"])
def test_a_bright_star_under_even_noise_is_not_hollowed(spec):
    down, right = np.indices((80, 80))
    frame, truth = expose(600 + 1e6 * np.exp(-((down - 40.3) ** 2 + (right - 39.6) ** 2) / 0.6), spec, 25)
    assert rms(restore(frame, spec, method="vb:emission", noise=25).mean, truth) < 0.3 * rms(frame, truth)
