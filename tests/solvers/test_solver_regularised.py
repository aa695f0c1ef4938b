"""`tikhonov`, `smooth` and the rules for their weight."""

import subprocess
import sys

import numpy as np
import pytest
from photographs import CAMERA, expose
from scipy import linalg
from solver_problems import SKEW, Dense, blocks, likelihood, observe, rms

import vbdeblur
from vbdeblur.core.settings import WEIGHT_RULES, Settings
from vbdeblur.errors import DeblurError
from vbdeblur.solvers import load_solver

ORDERS = {"tikhonov": 0, "smooth": 1, "smooth:laplacian": 2}
NOISE = 0.03


def fit(method, data, **settings):
    return load_solver(method)([data], Settings(**settings))


def problem(shape, **options):
    return likelihood(observe(blocks(shape, 6), SKEW, NOISE)[0], SKEW, NOISE, **options)


@pytest.mark.parametrize("method", ORDERS)
@pytest.mark.parametrize(("engine", "mean_error", "variance_error"), [("sparse", 1e-4, 1e-4), ("fft", 0.1, 0.06)])
def test_a_given_weight_and_noise_give_the_dense_answer(method, engine, mean_error, variance_error):
    data = problem((24, 26), psf_error=0.01)
    dense = Dense(data, ORDERS[method])
    mean, covariance = dense.posterior(NOISE**-2, 0.04 / 2 * NOISE**-2, data.values.mean())
    variance = dense.framed(covariance.diagonal())
    found = fit(method, data, weight=0.04, strength=2, engine=engine).solve(data)
    assert rms((found.mean - dense.framed(mean)) / variance**0.5) < mean_error
    assert rms(found.variance / variance, 1) < variance_error


def dense_costs(dense, centre, weights):
    """Each rule's cost, from its definition."""
    values, count, rows = dense.values - centre, len(dense.values), []
    rank = np.linalg.matrix_rank(dense.penalty)
    for weight in weights:
        factor = linalg.cho_factor(dense.precision(1, weight))
        solver = linalg.cho_solve(factor, dense.blur.T)
        misfit, penalty = (
            np.sum((values - dense.blur @ solver @ values) ** 2),
            np.sum((dense.penalty @ solver @ values) ** 2),
        )
        rows.append((misfit, penalty, np.sum(dense.blur * solver.T), 2 * np.log(factor[0].diagonal()).sum()))
    misfit, penalty, fitted, log_determinant = np.transpose(rows)
    across, up = np.gradient(np.log(misfit)), np.gradient(np.log(penalty))
    barred = np.where(fitted > 0.99 * count, np.inf, 0)
    costs = {
        "evidence": (misfit + weights * penalty) / NOISE**2 + log_determinant - rank * np.log(weights),
        "gcv": misfit / (count - fitted) ** 2 + barred,
        "discrepancy": abs(misfit - count * NOISE**2),
        "lcurve": (up * np.gradient(across) - across * np.gradient(up)) / np.hypot(across, up) ** 3 + barred,
    }
    return costs if costs["lcurve"].min() < 0 else costs | {"lcurve": costs["evidence"]}


@pytest.mark.parametrize("method", ORDERS)
def test_each_rule_meets_its_definition(method):
    data, weights = problem((13, 14)), np.geomspace(1e-5, 10, 180)
    costs = dense_costs(Dense(data, ORDERS[method]), data.values.mean(), weights)
    chosen = {rule: fit(method, data, weight=rule, engine="sparse").findings.parameters["weight"] for rule in costs}
    assert chosen == pytest.approx({rule: weights[cost.argmin()] for rule, cost in costs.items()}, rel=0.08)


@pytest.mark.parametrize("rule", WEIGHT_RULES)
def test_the_fourier_rules_are_near_the_exact_ones(rule):
    data = problem((30, 32))
    exact, fourier = (
        fit("smooth", data, weight=rule, engine=e).findings.parameters["weight"] for e in ("sparse", "fft")
    )
    assert 0.6 < fourier / exact < 1 / 0.6


@pytest.mark.parametrize("spec", ["gauss:2", "disk:3", "motion:9,30"])
def test_tikhonovs_own_rule_is_near_the_best_weight_for_a_photograph(spec):
    frame, truth = expose(CAMERA, spec, 2)
    own = vbdeblur.restore(frame, spec, method="tikhonov")
    weights = own.reports[0].findings[0].parameters["weight"] * np.array([0.25, 4])
    others = [vbdeblur.restore(frame, spec, method="tikhonov", weight=weight).mean for weight in weights]
    assert rms(own.mean, truth) < min(0.85 * rms(frame, truth), *(rms(other, truth) for other in others))


def test_the_evidence_recovers_the_priors_variance_from_several_crops():
    scenes = np.random.default_rng(0).normal(0, 0.2, (3, 90, 90))
    sample = [likelihood(observe(scene, SKEW, NOISE, seed)[0], SKEW, NOISE) for seed, scene in enumerate(scenes)]
    weight = load_solver("tikhonov")(sample, Settings(weight="evidence")).findings.parameters["weight"]
    assert weight == pytest.approx((NOISE / 0.2) ** 2, rel=0.06)


@pytest.mark.parametrize("method", ["smooth", "vb:tv"])
def test_error_in_the_psf_is_weighed_as_noise_but_not_reported_as_noise(method):
    findings = fit(method, problem((24, 26), known=False, psf_error=0.1)).findings
    assert 1 / findings.parameters["noise_precision"] > 1.3 * NOISE**2
    assert findings.noise == pytest.approx(NOISE**2)


@pytest.mark.parametrize("method", ["smooth", "smooth:laplacian", "vb:tv"])
@pytest.mark.parametrize("engine", ["sparse", "fft"])
def test_a_shared_null_vector_is_refused(method, engine):
    with pytest.raises(DeblurError, match=r"no unique solution.*null vector"):
        fit(method, likelihood(blocks((9, 9)), np.array([[1.0, -1.0]]), NOISE), engine=engine)


def test_no_data_is_refused_but_an_empty_tile_is_not():
    data, empty = problem((12, 13)), problem((12, 13), weights=np.zeros((10, 10)))
    with pytest.raises(DeblurError, match="no unique solution"):
        fit("smooth", empty)
    smooth = load_solver("smooth")([empty, data], Settings())
    assert smooth.solve(empty).variance.min() > smooth.solve(data).variance.max()


def test_the_fft_path_skips_slow_imports():
    code = """import sys, numpy, scipy.fft, vbdeblur.model.spectrum
before = set(sys.modules)
import vbdeblur.solvers.regularised, vbdeblur.solvers.gibbs, vbdeblur.solvers.em
print([name for name in set(sys.modules) - before if name.startswith("scipy")])"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
