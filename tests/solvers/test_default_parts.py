"""The default method's parts, against dense algebra and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from photographs import CAMERA, expose, rms
from scipy import ndimage, special

from vbdeblur import psf
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.priors.patch import SCALES, patch_prior
from vbdeblur.solvers.patch import network
from vbdeblur.solvers.patch.cells import to_cells, to_image
from vbdeblur.solvers.patch.coarse import COUNTS, Coarsening
from vbdeblur.solvers.patch.draft import Draft
from vbdeblur.solvers.patch.step import PatchStep, Stationary


def likelihood(spec="disk:2"):
    frame, truth = (((a - 128) / 255).astype(np.float32) for a in expose(CAMERA, spec, 3))
    spectra = fit_spectra([frame], psf(spec), None)
    return Likelihood(frame, np.ones_like(frame), psf(spec), spectra, False, (0, 0)), truth


def test_a_patchs_posterior_matches_dense_algebra():
    model, prior = Stationary.of(likelihood()[0], 1.0), patch_prior()
    rows, cols = np.divmod(np.arange(64), 8)
    posterior, stand_in = (
        np.linalg.inv(model.grid.inverse(spectrum.astype(float))[rows[:, None] - rows, cols[:, None] - cols])
        for spectrum in (1 / (model.seen + 1 / model.scene), model.scene)
    )
    observed = CAMERA[40:48, 60:68].ravel() / 255 - 0.4
    precision, pull = posterior - stand_in, posterior @ observed
    logs, means = [], []
    for root, weights in zip(prior.roots, prior.weights, strict=True):
        for scale, weight in zip(SCALES, weights, strict=True):
            covariance = model.unit * scale * root @ root.T + 1e3  # the level is all but free
            system = np.eye(64) + covariance @ precision
            means.append(np.linalg.solve(system, covariance @ pull))
            logs.append(np.log(weight) + (pull @ means[-1] - np.linalg.slogdet(system)[1]) / 2)
    step = PatchStep.prepare(model, prior, informed=-1)
    mean = next(step._posterior(observed.astype(np.float32)[:, None], *step._tables(1.0)))
    assert mean.ravel() == pytest.approx(special.softmax(logs) @ np.array(means), abs=2e-3)


def test_cells_hold_an_image():
    image = np.arange(24, dtype=np.float32).reshape(4, 6)
    assert to_cells([image])[1, 2].tolist() == [16, 17, 22, 23] and np.array_equal(to_image(to_cells([image])), image)


def test_the_shipped_network_improves_the_mixture_in_any_units():
    data, truth = likelihood()
    draft = Draft.of(data, patch_prior())
    mean, variance = network.refine(draft, 1.0)
    assert rms(mean[draft.grid.frame], truth) < 0.96 * rms(draft.mean[draft.grid.frame], truth)
    images = {name: 4 * getattr(draft, name) for name in ("mean", "wiener", "detail", "residuals", "hints")}
    other, other_variance = network.refine(replace(draft, variance=16 * draft.variance, **images), 1.0)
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
