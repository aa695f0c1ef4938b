"""The default method's parts, against dense algebra and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from photographs import CAMERA, expose, rms
from scipy import ndimage

from vbdeblur import psf
from vbdeblur.linalg.grid import power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.solvers.patch import network
from vbdeblur.solvers.patch.cells import to_cells, to_image
from vbdeblur.solvers.patch.coarse import COUNTS, Coarsening
from vbdeblur.solvers.patch.corrections import tempering
from vbdeblur.solvers.patch.start import pose
from vbdeblur.solvers.patch.tones import Tones


def likelihood(spec="disk:2"):
    frame, truth = (((a - 128) / 255).astype(np.float32) for a in expose(CAMERA, spec, 3))
    spectra = fit_spectra([frame], psf(spec), None)
    return Likelihood(frame, np.ones_like(frame), psf(spec), spectra, False, (0, 0)), truth


def test_the_start_is_the_gaussian_posterior_mean_of_dense_algebra():
    data = likelihood("motion:7,30")[0].crop(np.s_[40:64, 60:84])
    data = replace(data, weights=np.ones_like(data.weights))
    data.weights[8:12, 10:15] = 0
    grid, problem = pose(data, 1.0)
    rows, cols = np.nonzero(grid.embed(data.weights))
    scene, transfer = data.spectra.scene(grid.laplacian).astype(float), grid.transfer(data.kernel).astype(complex)
    covariance = grid.inverse(scene * power(transfer) + data.spectra.noise(grid.laplacian))
    level, pull = data.values.mean(), np.zeros(grid.shape)
    pull[rows, cols] = np.linalg.solve(
        covariance[rows[:, None] - rows, cols[:, None] - cols], data.values[data.weights > 0] - level
    )
    exact = level + grid.filter(pull, scene * transfer.conj())
    assert rms(problem.start[grid.frame], exact[grid.frame]) < 0.2 * problem.hints[0, 0, 1]  # posterior deviations


def test_a_clipped_pixel_pulls_the_scene_up_and_never_down():
    data = likelihood()[0]
    bounded = (np.indices(data.values.shape)[1] < 50).astype(np.float32)
    grid, problem = pose(replace(data, bounded=bounded), 1.0)
    brighter, darker = (problem.left(problem.values + step)[grid.frame] for step in (0.2, -0.2))
    assert brighter == pytest.approx(-0.2 * (1 - bounded), abs=1e-5) and darker == pytest.approx(0.2, abs=1e-5)


def test_tones_give_back_the_light_and_stretch_the_shadows():
    data = replace(likelihood()[0], shades=(-0.6, -0.6, 0.4))
    tones, problem = Tones.of(data), pose(data, 1.0)[1]
    light = np.linspace(0, 1, 50) ** 2.2
    assert problem.light(tones.of_light(light - 0.6)) + tones.black == pytest.approx(light - 0.6, abs=1e-6)
    assert np.all(np.diff(tones.of_light(np.linspace(-0.6, 0.4, 9)), 2) < 0)


@pytest.mark.parametrize("strength", [0.2, 5])
def test_tempering_turns_one_wiener_filter_into_the_other(strength):
    data = likelihood()[0]
    divided = {name: getattr(data.spectra, name) / strength for name in ("white", "least_error")}
    (grid, problem), (_, other) = pose(data, 1.0), pose(replace(data, spectra=replace(data.spectra, **divided)), 1.0)
    mean, residual = (a[grid.frame] for a in (problem.start, problem.values - problem.blurred(problem.start, grid)))
    wanted, inside = other.start[grid.frame] - mean, np.s_[16:-16, 16:-16]
    assert rms(tempering(data, mean, residual, strength)[inside], wanted[inside]) < 0.1 * rms(wanted[inside])


def test_cells_hold_an_image():
    image = np.arange(24, dtype=np.float32).reshape(4, 6)
    assert to_cells([image])[1, 2].tolist() == [16, 17, 22, 23] and np.array_equal(to_image(to_cells([image])), image)


def test_the_shipped_rounds_improve_the_start_in_any_units():
    data, truth = likelihood()
    grid, problem = pose(data, 1.0)
    mean, variance = network.refine(problem, grid)
    assert rms(mean[grid.frame], truth) < 0.85 * rms(problem.start[grid.frame], truth)
    assert 0.7 < rms((mean[grid.frame] - truth) / np.sqrt(variance)) < 1.3
    scaled = {name: 4 * getattr(problem, name) for name in ("values", "start", "smooth")}
    other, other_variance = network.refine(
        problem._replace(hints=problem.hints * np.float32([4, 4, 4, 4, 1, 1]), **scaled), grid
    )
    assert other / 4 == pytest.approx(mean, abs=1e-5) and other_variance / 16 == pytest.approx(variance, rel=1e-3)


@pytest.mark.parametrize("count", COUNTS[2:-1])
def test_blurring_commutes_with_coarsening(count):
    coarsening, data = Coarsening(count), likelihood()[0]
    scene = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 330)), 1.5 * coarsening.ratio)
    kernel = psf("motion:11,30") * np.linspace(0, 2, psf("motion:11,30").shape[1])  # lopsided, so a flip would show
    frame = ndimage.convolve(scene, kernel).astype(np.float32)
    coarse = coarsening.of(replace(data, values=frame, weights=np.ones_like(frame), kernel=kernel))
    inside = np.s_[12:-12, 12:-12]
    assert rms(ndimage.convolve(coarsening.shrink(scene), coarse.kernel)[inside], coarse.values[inside]) < 0.01 * rms(
        frame
    )
    assert rms(coarsening.enlarge(coarse.values, frame.shape), frame) < 0.03 * rms(frame)


def test_a_wider_blur_gets_a_coarser_grid():
    ratios = [Coarsening.suiting(likelihood(spec)[0]).ratio for spec in ("gauss:1", "gauss:3", "gauss:6")]
    assert 1 == ratios[0] < ratios[1] < ratios[2]
