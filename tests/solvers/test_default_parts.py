"""The default method's parts, against dense algebra and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from photographs import CAMERA, expose, rms
from scipy import ndimage

from vbdeblur import psf
from vbdeblur.linalg.grid import power
from vbdeblur.model.likelihood import Levels, Likelihood
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.operators.convolution import Convolution
from vbdeblur.solvers.unrolled import network
from vbdeblur.solvers.unrolled.coarse import COUNTS, Coarsening
from vbdeblur.solvers.unrolled.corrections import tempering
from vbdeblur.solvers.unrolled.encoding import Encoding
from vbdeblur.solvers.unrolled.network import to_cells, to_image
from vbdeblur.solvers.unrolled.start import SPARE, physics_of, pose


def likelihood(spec="disk:2"):
    frame, truth = (((a - 128) / 255).astype(np.float32) for a in expose(CAMERA, spec, 3))
    spectra = fit_spectra([frame], psf(spec), None)
    return Likelihood(frame, np.ones_like(frame), Convolution(psf(spec), frame.shape), spectra, False, (0, 0)), truth


def posed(data):
    operator = data.operator.padded(SPARE, network.TILE)
    return operator.grid, pose(data, operator, 1.0), physics_of(operator, data.spectra)


def test_the_start_is_the_gaussian_posterior_mean_of_dense_algebra():
    data = likelihood("motion:7,30")[0].crop(np.s_[40:64, 60:84])
    data = replace(data, weights=np.ones_like(data.weights))
    data.weights[8:12, 10:15] = 0
    grid, problem, _ = posed(data)
    rows, cols = np.nonzero(grid.embed(data.weights))
    scene, transfer = data.spectra.scene(grid.laplacian).astype(float), grid.transfer(data.kernel).astype(complex)
    covariance = grid.inverse(scene * power(transfer) + data.spectra.noise(grid.laplacian))
    level, pull = data.values.mean(), np.zeros(grid.shape)
    pull[rows, cols] = np.linalg.solve(
        covariance[rows[:, None] - rows, cols[:, None] - cols], data.values[data.weights > 0] - level
    )
    exact = level + grid.filter(pull, scene * transfer.conj())
    assert (
        rms(problem.start[grid.frame], exact[grid.frame]) < 0.2 * problem.conditioning[0, 0, 1]
    )  # posterior deviations


def test_a_clipped_pixel_pulls_the_scene_up_and_never_down():
    data = likelihood()[0]
    bounded = (np.indices(data.values.shape)[1] < 50).astype(np.float32)
    problem = posed(replace(data, saturated=bounded))[1]
    brighter, darker = (problem.residual(problem.values + step) for step in (0.2, -0.2))
    assert brighter == pytest.approx(-0.2 * (1 - bounded), abs=1e-5) and darker == pytest.approx(0.2, abs=1e-5)


def test_encoding_gives_back_the_light_and_stretches_the_shadows():
    data = replace(likelihood()[0], levels=Levels(-0.6, -0.6, 0.4))
    encoding, problem = Encoding.of(data.levels), posed(data)[1]
    light = np.linspace(0, 1, 50) ** 2.2
    assert problem.light(encoding.encode(light - 0.6)) + encoding.black == pytest.approx(light - 0.6, abs=1e-6)
    assert np.all(np.diff(encoding.encode(np.linspace(-0.6, 0.4, 9)), 2) < 0)


@pytest.mark.parametrize("strength", [0.2, 5])
def test_tempering_turns_one_wiener_filter_into_the_other(strength):
    data = likelihood()[0]
    error = replace(data.spectra.psf_error, expected=data.spectra.psf_error.expected / strength)
    divided = {"white": data.spectra.white / strength, "psf_error": error}
    (grid, problem, physics), other = posed(data), posed(replace(data, spectra=replace(data.spectra, **divided)))[1]
    mean, residual = problem.start[grid.frame], problem.values - physics.predict(problem.start)
    wanted, inside = other.start[grid.frame] - mean, np.s_[16:-16, 16:-16]
    assert rms(tempering(data, mean, residual, strength)[inside], wanted[inside]) < 0.1 * rms(wanted[inside])


def test_cells_hold_an_image():
    image = np.arange(24, dtype=np.float32).reshape(4, 6)
    assert to_cells([image])[1, 2].tolist() == [16, 17, 22, 23] and np.array_equal(to_image(to_cells([image])), image)


def test_the_shipped_stages_improve_the_start_in_any_units():
    data, truth = likelihood()
    grid, problem, physics = posed(data)
    mean, variance = network.refine(problem, physics, grid)
    assert rms(mean[grid.frame], truth) < 0.85 * rms(problem.start[grid.frame], truth)
    assert 0.7 < rms((mean[grid.frame] - truth) / np.sqrt(variance)) < 1.3
    scaled = {name: 4 * getattr(problem, name) for name in ("values", "start", "smooth")}
    other, other_variance = network.refine(
        problem._replace(conditioning=problem.conditioning * np.float32([4, 4, 4, 4, 1, 1]), **scaled), physics, grid
    )
    assert other / 4 == pytest.approx(mean, abs=1e-5) and other_variance / 16 == pytest.approx(variance, rel=1e-3)


@pytest.mark.parametrize("count", COUNTS[2:-1])
def test_blurring_commutes_with_coarsening(count):
    coarsening, data = Coarsening(count), likelihood()[0]
    scene = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 330)), 1.5 * coarsening.ratio)
    kernel = psf("motion:11,30") * np.linspace(0, 2, psf("motion:11,30").shape[1])  # lopsided, so a flip would show
    frame = ndimage.convolve(scene, kernel).astype(np.float32)
    coarse = coarsening.of(
        replace(data, values=frame, weights=np.ones_like(frame), operator=Convolution(kernel, frame.shape))
    )
    inside = np.s_[12:-12, 12:-12]
    assert rms(ndimage.convolve(coarsening.shrink(scene), coarse.kernel)[inside], coarse.values[inside]) < 0.01 * rms(
        frame
    )
    assert rms(coarsening.enlarge(coarse.values, frame.shape), frame) < 0.03 * rms(frame)


def test_a_wider_blur_gets_a_coarser_grid():
    ratios = [Coarsening.suiting(likelihood(spec)[0]).ratio for spec in ("gauss:1", "gauss:3", "gauss:6")]
    assert 1 == ratios[0] < ratios[1] < ratios[2]
