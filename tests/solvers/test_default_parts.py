"""The default method's parts, against dense algebra and direct convolution."""

from dataclasses import replace

import numpy as np
import pytest
from photographs import CAMERA, expose
from scipy import signal, special

from vbdeblur import psf
from vbdeblur.core.settings import Settings
from vbdeblur.linalg.convolution import FeatureMap
from vbdeblur.linalg.grid import Grid, power
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import Spectra, fit_spectra
from vbdeblur.priors.patch import SCALES, patch_prior
from vbdeblur.solvers.patch import fit as patch
from vbdeblur.solvers.patch import network as patch_network
from vbdeblur.solvers.patch import step as patch_step


def likelihood(spec="disk:2"):
    frame, truth = (((a - 128) / 255).astype(np.float32) for a in expose(CAMERA, spec, 3))
    return Likelihood(
        frame, np.ones_like(frame), psf(spec), fit_spectra([frame], psf(spec), None), False, (0, 0)
    ), truth


@pytest.mark.parametrize(("smeared", "seed"), [(0, 0), (0, 1), (2e-4, 2)])
def test_spectra_are_recovered_from_a_gaussian_field(smeared, seed):
    true, kernel, grid = Spectra(0.01, 1.3, 0, 0, 2e-5, smeared, 0.6), psf("gauss:2"), Grid((256, 256), (1, 1))
    total = true.scene(grid.laplacian) * power(grid.transfer(kernel)) + true.white
    total += smeared * np.exp(-true.smear * grid.laplacian)
    field = grid.filter(np.random.default_rng(seed).standard_normal(grid.shape), total**0.5)
    found = fit_spectra([field.astype(np.float32)], kernel, None)
    assert found.variance == pytest.approx(true.variance, rel=0.1)
    assert found.slope == pytest.approx(1.3, abs=0.1) and (found.smeared > 0) == (smeared > 0)


def test_a_patchs_posterior_matches_dense_algebra(monkeypatch):
    monkeypatch.setattr(patch_step, "INFORMED", -1)
    model, prior = patch_step.Stationary.of(likelihood()[0], 1.0), patch_prior()
    rows, cols = np.divmod(np.arange(64), 8)
    posterior, stand_in = (
        np.linalg.inv(model.grid.inverse(spectrum.astype(float))[rows[:, None] - rows, cols[:, None] - cols])
        for spectrum in (1 / (model.seen + 1 / np.minimum(model.scene, 0.01)), np.minimum(model.scene, 0.01))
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
    step = patch_step.PatchStep.prepare(model, 0.01, prior)
    mean = next(step._posterior(np.tile(observed, 2).astype(np.float32)[:, None], *step._tables(1.0)))
    assert mean.ravel() == pytest.approx(special.softmax(logs) @ np.array(means), abs=2e-3)


@pytest.mark.parametrize("dilation", [1, 3])
def test_a_layer_is_a_correlation(dilation):
    rng = np.random.default_rng(dilation)
    source, out = FeatureMap(23, 31, 2, 3), FeatureMap(23, 31, 4, 3)
    source.values[...], weights = rng.normal(size=(23, 31, 2)), rng.normal(size=(3, 3, 2, 4)).astype(np.float32)
    source.convolve(weights.reshape(18, 4), out, out, dilation)
    spread = np.zeros((2 * dilation + 1, 2 * dilation + 1, 2, 4))
    spread[::dilation, ::dilation] = weights
    exact = np.dstack([signal.correlate(source.values, spread[..., k], "valid") for k in range(4)])
    assert out.values[dilation:-dilation, dilation:-dilation] == pytest.approx(exact, abs=1e-4)


def test_the_network_improves_the_mixture_in_any_units():
    data, truth = likelihood()
    grid, mean, draft = patch.estimate([data], Settings()).draft(data)
    change, variance = patch_network.correct(grid, draft, patch_network.trained_weights())
    assert np.mean(((mean + change)[grid.frame] - truth) ** 2) < 0.95 * np.mean((mean[grid.frame] - truth) ** 2)
    scaled = replace(draft, **{name: 8 * value for name, value in vars(draft).items() if name != "responses"})
    other, other_variance = patch_network.correct(grid, scaled, patch_network.trained_weights())
    assert other / 8 == pytest.approx(change, abs=1e-5) and other_variance / 64 == pytest.approx(variance, rel=1e-3)


def test_training_differentiates_the_network_that_restores(monkeypatch):
    torch = pytest.importorskip("torch", reason="only the train extra has it")
    from vbdeblur.training.examples import Example
    from vbdeblur.training.network import forward

    monkeypatch.setattr(patch_network, "FAMILIAR", 1e6)
    data, truth = likelihood()
    grid, mean, draft = patch.PatchFit.of(data, patch_prior(), Settings()).draft(data)
    weights, maps = patch_network.trained_weights(), Example.of(data, truth).maps.astype(np.float32)
    tensors = {name: torch.tensor(matrix.T) for name, matrix in weights.items()}
    change = forward(tensors, torch.tensor(maps[None]), torch.tensor(draft.responses[None]))[0][0].numpy()
    ours = patch_network.correct(grid, draft, weights)[0] / np.sqrt(np.mean((truth - mean[grid.frame]) ** 2))
    assert change[45:-45, 45:-45] == pytest.approx(ours[45:-45, 45:-45], abs=0.05)
