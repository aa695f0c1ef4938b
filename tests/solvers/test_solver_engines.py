"""Both engines, and the linear algebra under them, against dense matrices."""

import numpy as np
import pytest
from scipy import linalg
from solver_problems import SKEW, Dense, blocks, likelihood, observe, rms

from vbdeblur.errors import DeblurError
from vbdeblur.linalg.banded import BandedCholesky
from vbdeblur.linalg.differences import differences, differences_adjoint
from vbdeblur.linalg.margins import ToeplitzInverse
from vbdeblur.solvers.engines import make_engine
from vbdeblur.solvers.engines.base import Perturbation

PRECISION = 2500.0


def random_problem(seed):
    """One to three axes, with any kernel, uneven weights and missing pixels."""
    rng = np.random.default_rng(seed)
    ndim = 1 + seed % 3
    kernel = rng.random(rng.integers(1, 5 if ndim < 3 else 3, ndim))
    frame = rng.normal(size=rng.integers(2, [0, 90, 11, 5][ndim], ndim))
    weights = rng.uniform(0.2, 3, frame.shape) * (rng.random(frame.shape) > 0.15)
    return likelihood(frame, kernel / kernel.sum(), 0.02, weights), rng


def blocky(shape=(26, 30), kernel=SKEW, weights=None):
    scene = blocks([n + k - 1 for n, k in zip(shape, kernel.shape, strict=True)])
    return likelihood(observe(scene, kernel, 0.02)[0], kernel, 0.02, weights)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("seed", range(9))
def test_the_sparse_engine_is_exact(seed, order):
    data, rng = random_problem(seed)
    dense, engine = Dense(data, order), make_engine(data, order, 0.1, "sparse")
    weights = rng.uniform(5, 200, dense.shape)
    mean, covariance = dense.posterior(PRECISION, weights, 0.1)
    x, spread = engine.solve(PRECISION, weights).x, engine.covariance(PRECISION, weights)

    assert x + 0.1 == pytest.approx(mean, abs=1e-5)
    assert spread.variance.ravel() == pytest.approx(covariance.diagonal(), rel=1e-5)
    penalty_variance = np.diag(dense.penalty @ covariance @ dense.penalty.T).reshape(-1, *dense.shape).sum(0)
    assert spread.penalty_variance == pytest.approx(penalty_variance, rel=1e-5)
    assert spread.degrees_of_freedom == pytest.approx(PRECISION * np.trace(dense.gram @ covariance), rel=1e-5)
    eigenvalues = np.linalg.eigvalsh(dense.penalty.T @ dense.penalty)[order > 0 :]
    assert spread.log_determinant == pytest.approx(-np.linalg.slogdet(covariance)[1] - np.log(eigenvalues).sum())


@pytest.mark.parametrize("seed", range(9))
def test_the_fft_engine_solves_the_same_problem_for_a_prior_on_pixels(seed):
    data, _ = random_problem(seed)
    dense, engine = Dense(data, 0), make_engine(data, 0, 0.1, "fft")
    solution = engine.solve(PRECISION, 50.0, tolerance=1e-7)
    assert solution.converged and solution.x.dtype == np.float32
    assert solution.x[engine.frame] + 0.1 == pytest.approx(
        dense.framed(dense.posterior(PRECISION, 50.0, 0.1)[0]), abs=1e-3
    )


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("hole", [False, True])
def test_the_engines_agree_with_weights_that_vary(order, hole):
    seen = np.ones((26, 30)) * np.linspace(0.5, 2, 30)
    seen[10:15, 12:17] *= not hole
    results = []
    for name in ("fft", "sparse"):
        engine = make_engine(blocky(weights=seen), order, 0, name)
        rows = np.indices(engine.solve(PRECISION, 1.0).x.shape)[0] - engine.frame[0].start
        weights = (100 * np.exp(np.sin(rows / 3))).astype(np.float32)
        spread = engine.covariance(PRECISION, weights)
        results.append(
            (engine.solve(PRECISION, weights).x[engine.frame], spread.variance[engine.frame], spread.degrees_of_freedom)
        )
    (mean, variance, fitted), (exact_mean, exact_variance, exact_fitted) = results
    assert rms((mean - exact_mean) / exact_variance**0.5) < 0.1
    assert rms((variance / exact_variance) ** 0.5, 1) < 0.08
    assert fitted == pytest.approx(exact_fitted, rel=0.1)


@pytest.mark.parametrize("name", ["sparse", "fft"])
def test_draws_have_the_posteriors_moments(name):
    data = blocky((8, 9))
    dense, engine, rng = Dense(data, 0), make_engine(data, 0, 0, name), np.random.default_rng(0)
    noises = [Perturbation(a[engine.frame], b[None]) for a, b in rng.standard_normal((400, 2, *engine.shape), "f4")]
    draws = np.array([engine.solve(PRECISION, 80.0, noise=noise).x[engine.frame] for noise in noises])
    mean, covariance = dense.posterior(PRECISION, 80.0)
    deviation = dense.framed(covariance.diagonal()) ** 0.5
    assert rms((draws.mean(0) - dense.framed(mean)) / deviation) < 0.08  # chance alone gives 0.05
    assert rms(draws.std(0) / deviation, 1) < 0.055  # and 0.035


@pytest.mark.parametrize("shape", [(300,), (70, 90), (20, 24, 22)])
def test_the_unseen_margin_costs_few_steps(shape):
    kernel = np.random.default_rng(0).random([5] * len(shape))
    solution = make_engine(blocky(shape, kernel / kernel.sum()), 1, 0, "fft").solve(PRECISION, 5.0)
    assert solution.converged and solution.steps <= 6


@pytest.mark.parametrize("order", [0, 1])
def test_scattered_missing_pixels_cost_few_steps(order):
    seen = np.ones((26, 30))
    seen[3::7, 2::5] = 0
    fast, exact = (make_engine(blocky(weights=seen), order, 0, name) for name in ("fft", "sparse"))
    found, mean = fast.solve(PRECISION, 50.0), exact.solve(PRECISION, 50.0).x[exact.frame]
    assert found.converged and found.steps <= 8
    assert rms((found.x[fast.frame] - mean) / exact.covariance(PRECISION, 50.0).variance[exact.frame] ** 0.5) < 0.1


def test_a_solve_that_is_cut_short_says_so():
    seen = np.ones((26, 30))
    seen[5:20, 5:20] = 0
    assert not make_engine(blocky(weights=seen), 1, 0, "fft").solve(PRECISION, 5.0, steps=2).converged


def test_only_small_frames_are_factorised():
    large = likelihood(np.zeros((400, 400)), np.full((17, 17), 1 / 289), 0.02)
    assert make_engine(blocky((12, 12)), 1, 0, "auto").exact and not make_engine(large, 1, 0, "auto").exact
    with pytest.raises(DeblurError, match="too large for the sparse engine"):
        make_engine(large, 1, 0, "sparse")


@pytest.mark.parametrize(("size", "width"), [(1, 1), (7, 7), (100, 3), (131, 45), (96, 33)])
def test_the_banded_inverse(size, width):
    root = np.tril(np.triu(np.random.default_rng(size).normal(size=(size, size)), 1 - width))
    matrix = root @ root.T + np.eye(size)
    band = np.array([np.pad(matrix.diagonal(-d), (0, d)) for d in range(width)])
    offsets = sorted({0, width // 2, width - 1})
    wanted = np.isin(abs(np.subtract.outer(range(size), range(size))), offsets)
    assert BandedCholesky(band).inverse_diagonals(offsets).toarray() == pytest.approx(np.linalg.inv(matrix) * wanted)


@pytest.mark.parametrize("size", [1, 2, 13])
def test_the_toeplitz_inverse(size):
    rng = np.random.default_rng(size)
    columns, right = np.fft.ifft(rng.uniform(0.01, 1, (40, 3)), axis=0)[:size], rng.normal(size=(size, 3)) * (1 + 2j)
    exact = np.stack([linalg.solve(linalg.toeplitz(c), r) for c, r in zip(columns.T, right.T, strict=True)], 1)
    assert ToeplitzInverse(columns)(right) == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_differences_have_an_adjoint(order):
    rng = np.random.default_rng(order)
    image = rng.normal(size=(4, 5, 6))
    parts = rng.normal(size=differences(image, order).shape)
    assert np.vdot(differences(image, order), parts) == pytest.approx(np.vdot(image, differences_adjoint(parts, order)))
