"""The mixture of ordinary pixels, points and outliers."""

from dataclasses import replace

import numpy as np
import pytest
from photographs import CAMERA, expose, rms
from scipy import integrate, special

from vbdeblur import psf, restore
from vbdeblur.model.outliers import PRIOR, SIZES, Mixture, Outliers

KERNEL = psf("gauss:1.5")


def spoilt(share, seed=0):
    frame, truth = expose(CAMERA, KERNEL, 2, seed)
    rng = np.random.default_rng(seed)
    wild = rng.random(frame.shape) < share
    return np.where(wild, frame + 10 ** rng.uniform(1.7, 4, frame.shape), frame), wild, truth


def crops_of(frame):
    prior = Outliers(Mixture.under(KERNEL), 2.0)
    quarters = [part for half in np.array_split(frame, 2) for part in np.array_split(half, 2, 1)]
    suspects = (prior._suspects(part, np.ones(part.shape, bool))[1] for part in quarters)
    return prior.mixture, [(prior.mixture.log_likelihoods(s), q.size) for s, q in zip(suspects, quarters, strict=True)]


def test_stochastic_steps_reach_the_full_batch_elbo():
    frame = spoilt(0.01)[0]
    prior, crops = crops_of(frame)
    everything = np.vstack([logs for logs, _ in crops])
    ordinary, batch, trace = frame.size - len(everything), prior, []
    for _ in range(60):  # coordinate ascent
        counts = PRIOR + batch.responsibilities(everything).sum(0)
        counts[0] += ordinary
        batch = replace(batch, counts=counts)
        trace.append(batch.elbo(everything, ordinary))
    stochastic = prior.fitted(crops, frame.size)
    assert np.diff(trace).min() > -1e-6 and trace[-1] > prior.elbo(everything, ordinary) + 100
    assert trace[-1] - 1.5 < stochastic.elbo(everything, ordinary) <= trace[-1] + 1e-6
    assert stochastic.counts[-len(SIZES) :].sum() == pytest.approx(batch.counts[-len(SIZES) :].sum(), rel=0.1)


def test_the_elbo_is_the_evidence_when_each_pixels_component_is_certain():
    """All are outliers of one size or ordinary, so the evidence is an integral over a Beta distribution."""
    logs = np.full((5, len(PRIOR)), -np.inf)
    logs[:, -1] = np.arange(5.0)
    counts = PRIOR + np.eye(len(PRIOR))[-1] * 5
    elbo = replace(Mixture.under(KERNEL), counts=counts).elbo(logs, 0)
    own, rest = PRIOR[-1], PRIOR[:-1].sum()
    moment = integrate.quad(lambda w: 1e12 * w ** (own + 4) * (1 - w) ** (rest - 1), 0, 0.1)[0] / 1e12
    assert elbo == pytest.approx(10 + np.log(moment) - special.betaln(own, rest), abs=1e-3)


@pytest.mark.parametrize("share", [0.001, 0.03])
def test_wild_pixels_are_filled_in(share):
    frame, wild, truth = spoilt(share)
    result, clean = restore(frame, KERNEL), restore(spoilt(0)[0], KERNEL)
    assert clean.counts["hot"] == 0 and result.counts["hot"] == pytest.approx(wild.sum(), rel=0.06)
    assert rms(result.mean, truth) < 1.08 * rms(clean.mean, truth)
