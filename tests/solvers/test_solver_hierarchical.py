"""VB, EM and Gibbs against quadrature, a general optimiser and each other."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, signal, special, stats
from solver_problems import SKEW, Dense, blocks, likelihood, observe, points, rms

from vbdeblur.core.settings import Settings
from vbdeblur.priors.gamma import Gamma
from vbdeblur.priors.gaussian import SMOOTHNESS
from vbdeblur.priors.laplace import LASSO, TOTAL_VARIATION
from vbdeblur.solvers import em, gibbs, load_solver, variational
from vbdeblur.solvers.frozen import Model
from vbdeblur.solvers.hierarchy import Hyperpriors
from vbdeblur.solvers.moments import RunningMoments

EXACT = Settings(engine="sparse")
PRIORS = {"gaussian": SMOOTHNESS, "tv": TOTAL_VARIATION, "lasso": LASSO}


def problem(name, shape=(18, 19), noise=0.02, known=False, seed=0):
    frame, truth = observe(points(shape, seed) if name == "lasso" else blocks(shape, seed=seed), SKEW, noise)
    return likelihood(frame, SKEW, noise, known=known), truth


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("seed", range(3))
def test_the_elbo_never_falls_with_the_exact_engine(name, seed):
    data, _ = problem(name, seed=seed)
    findings = load_solver(f"vb:{name}")([data], EXACT).findings
    assert findings.converged and np.diff(findings.history["elbo"]).min(initial=0) >= 0

    far_off = Model(PRIORS[name], 0.0, 10.0, 300.0, 1.0)
    run = variational.MeanField(far_off, Hyperpriors(Gamma(2, 1e-3), Gamma(2, 1e-3)), [data], EXACT)
    state, trace = run.state, []
    for _ in range(15):
        state = run.step(state, mackay=False)
        trace.append(run.elbo(state))
    assert np.diff(trace).min() > 0


@pytest.mark.parametrize("name", PRIORS)
def test_leaps_end_where_the_textbook_updates_rest(name):
    run = variational.learn(PRIORS[name], [problem(name)[0]], EXACT)
    assert 0 <= run.elbo(run.step(run.state, mackay=False)) - run.elbo(run.state) < 0.1


def log_density(gamma, values):
    return stats.gamma.logpdf(values, gamma.shape, scale=1 / gamma.rate)


def gaussian_log_evidence(dense, centre, precision, strength):
    """As the limit of a proper prior, whose variance along the constant image is huge."""
    huge, constant = 1e4, np.full((dense.size, dense.size), 1 / dense.size)
    scene = np.linalg.pinv(dense.penalty.T @ dense.penalty, hermitian=True)
    covariance = (
        dense.blur @ (scene / strength + huge * constant) @ dense.blur.T + np.diag(1 / dense.weights) / precision
    )
    return stats.multivariate_normal.logpdf(dense.values - centre, cov=covariance) + np.log(2 * np.pi * huge) / 2


def test_the_gaussian_elbo_is_just_below_the_evidence_and_gibbs_finds_its_mean():
    frame = observe(blocks((6, 8), 3), SKEW, 0.1)[0]
    data = likelihood(frame, SKEW, 0.1, np.random.default_rng(0).uniform(0.5, 2, frame.shape))
    dense, priors, model = Dense(data, 1), Hyperpriors(Gamma(4, 0.04), Gamma(4, 0.4)), Model(SMOOTHNESS, 0, 100, 10, 10)
    fixed = variational.MeanField(model, Hyperpriors(), [data], EXACT)
    assert fixed.elbo(fixed.state) == pytest.approx(gaussian_log_evidence(dense, 0, 100, 10), abs=1e-3)

    precisions, strengths = np.geomspace(5, 600, 24), np.geomspace(0.5, 80, 24)
    joint = np.array([[gaussian_log_evidence(dense, 0, p, s) for s in strengths] for p in precisions])
    for gamma, values in ((priors.precision, precisions[:, None]), (priors.strength, strengths)):
        joint += log_density(gamma, values) + np.log(values * np.log(values.flat[1] / values.flat[0]))
    run = variational.MeanField(model, priors, [data], EXACT).run()
    assert 0 < special.logsumexp(joint) - run.history["elbo"][-1] < 1.5

    chain, posterior = gibbs.Chain.after(run, seed=0), special.softmax(joint)
    link = gibbs.Link.at(run)
    models = [(link := chain.sweep(link)).model for _ in range(1500)]
    assert np.mean([m.precision for m in models]) == pytest.approx(posterior.sum(1) @ precisions, rel=0.08)
    assert np.mean([m.strength for m in models]) == pytest.approx(posterior.sum(0) @ strengths, rel=0.08)


@pytest.mark.parametrize("prior", [LASSO, TOTAL_VARIATION])
def test_laplace_priors_against_quadrature_over_three_pixels(prior, monkeypatch):
    data = likelihood(np.array([0.9, 0.1]), np.array([0.7, 0.3]), 0.25)
    dense, hyperprior, line = Dense(data, prior.order), Gamma(12, 4), np.linspace(-4, 4, 101)
    scenes = np.stack(np.meshgrid(line, line, line), -1).reshape(-1, 3)
    rank, energy = 3 - prior.order, abs(scenes @ dense.penalty.T).sum(1)
    fit = stats.norm.logpdf(dense.values, scenes @ dense.blur.T, 0.25).sum(1) + 3 * np.log(line[1] - line[0])
    # θ integrates out in closed form. The flat prior on the constant has density 1 per unit length, or √3 per level.
    joint = (
        fit
        + np.log(special.poch(12, rank) * 4.0**12 / 2**rank * 3 ** (prior.order / 2))
        - (12 + rank) * np.log(4 + energy)
    )
    model = Model(prior, 0.0, 16.0, 3.0, 9.0)
    run = variational.MeanField(model, Hyperpriors(None, hyperprior), [data], EXACT).run()
    assert 0 < special.logsumexp(joint) - run.history["elbo"][-1] < 1

    monkeypatch.setattr(gibbs, "DRAWS", 2500)
    posterior, found = special.softmax(fit - 3 * energy), gibbs.infer(model, data, EXACT)
    mean = posterior @ scenes
    assert found.mean == pytest.approx(dense.framed(mean), abs=0.035)
    assert found.variance == pytest.approx(dense.framed(posterior @ (scenes - mean) ** 2), rel=0.12)


@pytest.mark.parametrize("name", ["tv", "lasso"])
@pytest.mark.parametrize("engine", ["sparse", "fft"])
def test_the_em_objective_only_falls(name, engine):
    findings = load_solver(f"em:{name}")([problem(name)[0]], Settings(engine=engine)).findings
    assert len(findings.history["objective"]) > 3 and np.diff(findings.history["objective"]).max() < 0


@pytest.mark.parametrize("name", ["tv", "lasso"])
def test_em_finds_the_mode_that_an_optimiser_finds(name):
    data, _ = problem(name, (11, 12), seed=2)
    dense, model = Dense(data, PRIORS[name].order), Model(PRIORS[name], 0.0, 2500.0, 20.0, 100.0)

    def cost(x):
        residual, parts = dense.blur @ x - dense.values, (dense.penalty @ x).reshape(-1, dense.size)
        lengths = np.sqrt((parts**2).sum(0) + (em.ROUNDING / 20) ** 2)
        slope = 2500 * dense.blur.T @ residual + 20 * dense.penalty.T @ (parts / lengths).ravel()
        return 1250 * residual @ residual + 20 * lengths.sum(), slope

    best = optimize.minimize(cost, np.zeros(dense.size), jac=True, method="L-BFGS-B")
    found, objective = em.find_mode(model, data, EXACT)
    assert found.converged and objective[-1] == pytest.approx(best.fun, abs=0.05)
    assert rms((found.mean - dense.framed(best.x)) / found.variance**0.5) < 0.1


@pytest.mark.parametrize("name", PRIORS)
def test_vb_is_near_gibbs(name):
    data, _ = problem(name, known=True)
    fit = load_solver(f"vb:{name}")([data], EXACT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gibbs, "DRAWS", 900)
        sampled = gibbs.infer(fit.model.for_restoring(EXACT), data, EXACT)
    found = fit.solve(data)
    shift, ratio = (
        rms((found.mean - sampled.mean) / sampled.variance**0.5),
        np.mean((found.variance / sampled.variance) ** 0.5),
    )
    assert sampled.converged and sampled.diagnostics["ess"] > 300
    assert (shift < 0.05 and abs(ratio - 1) < 0.01) if name == "gaussian" else (shift < 0.2 and 0.75 < ratio < 1)


@pytest.mark.parametrize("method", ["vb:gaussian", "gibbs:gaussian"])
@pytest.mark.parametrize("engine", ["sparse", "fft"])
def test_noise_and_strength_are_recovered_from_a_draw_of_the_model(method, engine):
    scene, kernel = np.random.default_rng(3).normal(0, 0.02, 3000).cumsum(), np.array([1, 3, 4, 2]) / 10
    data = likelihood(observe(scene, kernel, 0.03)[0], kernel, 0.036, known=False)
    parameters = load_solver(method)([data], Settings(engine=engine)).findings.parameters
    assert parameters["noise_precision"].mean == pytest.approx(0.03**-2, rel=0.08)
    assert parameters["strength"].mean == pytest.approx(0.02**-2, rel=0.15)
    assert 0.01 < parameters["strength"].std / parameters["strength"].mean < 0.1


@pytest.mark.parametrize(("name", "rival", "share"), [("tv", "smooth", 0.9), ("lasso", "tikhonov", 0.4)])
@pytest.mark.parametrize("inference", ["vb", "em", "gibbs"])
def test_each_prior_wins_on_its_own_scenes(inference, name, rival, share, monkeypatch):
    for limit, value in {"BURN_IN": 4, "PARAMETER_DRAWS": 4, "DRAWS": 36}.items():
        monkeypatch.setattr(gibbs, limit, value)
    kernel = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
    frame, truth = observe(points((44, 44)) if name == "lasso" else blocks((44, 44)), kernel, 0.003)
    data = likelihood(frame, kernel, 0.003, known=False)
    ours, theirs = (load_solver(m)([data], Settings(engine="fft")).solve(data) for m in (f"{inference}:{name}", rival))
    inside = np.s_[2:-2, 2:-2]  # no prior can place a point that only the rim sees
    assert ours.converged and rms((ours.mean - truth)[inside]) < share * rms((theirs.mean - truth)[inside])


def test_stars_of_very_unequal_brightness_settle_quickly():
    rng, kernel = np.random.default_rng(5), np.outer(*[signal.windows.gaussian(11, 1.4)] * 2)
    scene = (rng.random((90, 90)) < 0.004) * rng.lognormal(0, 2, (90, 90))
    frame, truth = observe(scene, kernel / kernel.sum(), 1e-3)
    data = likelihood(frame, kernel / kernel.sum(), 1e-3)
    fit = variational.lasso([data], Settings(engine="fft"))
    assert fit.findings.converged and len(fit.findings.history["elbo"]) < 30
    assert rms(fit.solve(data).mean, truth) < 0.2 * rms(frame, truth)


@pytest.mark.parametrize("method", ["vb:lasso", "em:tv"])
def test_only_the_sample_itself_is_remembered(method):
    data, other = (problem(method[3:], seed=seed)[0] for seed in (0, 1))
    fit = load_solver(method)([data], EXACT)
    forgetful = replace(fit, solved=None)
    assert fit.solve(data) is fit.solve(data)
    assert rms((fit.solve(data).mean - forgetful.solve(data).mean) / fit.solve(data).variance ** 0.5) < 0.05
    assert np.array_equal(fit.solve(other).mean, forgetful.solve(other).mean)


def test_a_chain_that_is_too_short_says_so(monkeypatch):
    monkeypatch.setattr(gibbs, "DRAWS", 9)
    data, _ = problem("tv")
    assert not gibbs.tv([data], EXACT).solve(data).converged


def test_the_seed_sets_the_draws(monkeypatch):
    monkeypatch.setattr(gibbs, "DRAWS", 9)
    data, _ = problem("tv", (8, 9))
    first, again, other = (gibbs.tv([data], Settings(seed=seed)).solve(data).mean for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_running_moments_of_an_autoregression(correlation):
    rng, moments = np.random.default_rng(0), RunningMoments(batch=40)
    draw = rng.normal(size=500)
    for _ in range(1600):
        draw = correlation * draw + rng.normal(0, (1 - correlation**2) ** 0.5, 500)
        moments.add(draw + 1e4)
    assert (moments.mean.mean(), moments.variance.mean()) == pytest.approx((1e4, 1), abs=0.01)
    assert np.median(moments.effective_size) == pytest.approx(1600 * (1 - correlation) / (1 + correlation), rel=0.12)
