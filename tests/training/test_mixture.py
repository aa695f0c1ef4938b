"""Stochastic variational inference for the patch mixture, against coordinate ascent on the whole data."""

import numpy as np
import pytest
from scipy import special, stats

from vbdeblur.priors.patch import SCALES
from vbdeblur.training.mixture import GRAIN, Beliefs, infer

COVARIANCES = np.array([[[1, 0.9], [0.9, 1]], [[1, -0.8], [-0.8, 1]]])


def problem(count=3000):
    rng = np.random.default_rng(0)
    shapes, scales = rng.integers(2, size=count), rng.choice(SCALES[3:], count)
    points = np.einsum("nij,nj->ni", np.linalg.cholesky(COVARIANCES)[shapes], rng.normal(size=(count, 2)))
    prior = Beliefs.vague(2, 2, 0.1)
    start = prior.plus(np.full_like(prior.counts, 10), 60 * (COVARIANCES + np.eye(2)) / 2)
    return points * np.sqrt(scales)[:, None] + rng.normal(0, GRAIN**0.5, (count, 2)), prior, start


def test_full_batch_steps_never_lower_the_elbo_and_minibatches_reach_its_optimum():
    points, prior, start = problem()
    beliefs, elbos = start, []
    for _ in range(120):
        beliefs = beliefs.updated(prior, points, 1)
        elbos.append(beliefs.elbo(points, prior))
    rng = np.random.default_rng(1)
    stochastic = infer(prior, start, lambda: rng.choice(points, 500), len(points), 400)
    assert np.diff(elbos).min() > -1e-6
    assert elbos[-1] - stochastic.elbo(points, prior) < 0.01 * len(points) < elbos[-1] - start.elbo(points, prior)
    correlations = stochastic.scatter[:, 0, 1] / np.sqrt(stochastic.scatter[:, 0, 0] * stochastic.scatter[:, 1, 1])
    assert correlations == pytest.approx([0.9, -0.8], abs=0.05)


def test_the_elbos_divergence_matches_a_sampler():
    points, prior, beliefs = problem()
    rng, count = np.random.default_rng(2), 1500
    weights = rng.dirichlet(beliefs.counts.ravel(), count).T
    gap = np.subtract(*(stats.dirichlet.logpdf(weights, b.counts.ravel()) for b in (prior, beliefs)))
    for shape in range(2):
        old, new = (stats.wishart(b.freedom[shape], np.linalg.inv(b.scatter[shape])) for b in (prior, beliefs))
        draws = new.rvs(count, rng).T
        gap += old.logpdf(draws) - new.logpdf(draws)
    assert beliefs.elbo(points[:1], prior) - special.logsumexp(beliefs.log_joint(points[:1])) == pytest.approx(
        gap.mean(), abs=0.3
    )
