import pickle

import numpy as np
import pytest
from photographs import CAMERA, COFFEE, counts, expose, rms
from restoring import small_tiles  # noqa: F401
from scipy import ndimage, stats
from solver_problems import SKEW, Dense, blocks, likelihood, observe

import vbdeblur
from vbdeblur.core.settings import Settings
from vbdeblur.errors import UsageError
from vbdeblur.linalg.white_noise import WhiteNoise
from vbdeblur.solvers import load_solver

FIELD = np.array([[vbdeblur.psf("box:5"), np.pad(vbdeblur.psf("box:3"), 1)]])


def standardised(result, n):
    return (result.draws(n) - result.mean) / np.sqrt(result.variance)


@pytest.mark.parametrize("shape", [(9000,), (150, 140), (20, 40, 35)], ids=len)
def test_white_noise_is_normal_and_fixed_to_the_image(shape):
    noise = WhiteNoise((1, 2))
    values = noise.read((-7,) * len(shape), shape)
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    assert np.array_equal(noise.read((3,) * len(shape), (9,) * len(shape)), values[(slice(10, 19),) * len(shape)])
    for other in (noise.stream(0).read((-7,) * len(shape), shape), noise.read((121,) * len(shape), shape)):
        assert abs(np.mean(values * other)) < 0.04


@pytest.mark.parametrize("engine", ["sparse", "fft"])
def test_a_textbook_method_draws_with_the_exact_covariance(engine):
    frame = observe(blocks((12, 13), 4), SKEW, 0.05)[0]
    data = likelihood(frame, SKEW, 0.05, np.random.default_rng(0).uniform(0.5, 2, frame.shape))
    posterior = load_solver("tikhonov")([data], Settings(weight=0.1, engine=engine)).solve(data)
    errors = np.array(list(posterior.errors.draws([WhiteNoise((i,)) for i in range(400)])))
    dense = Dense(data, 0)
    covariance = dense.posterior(0.05**-2, 0.1 / 0.05**2)[1]
    for side in (1, 3, 10):
        box = np.zeros(dense.shape)
        box[dense.frame][:side, :side] = 1
        deviation = (box.ravel() @ covariance @ box.ravel()) ** 0.5
        assert rms(errors[:, :side, :side].sum((1, 2))) == pytest.approx(deviation, rel=0.11)  # chance gives 0.035


@pytest.mark.parametrize("method", ["vb", "vb:emission", "smooth", "vb:tv", "em:tv", "gibbs:tv"])
def test_draws_agree_with_the_mean_and_the_map(method):
    side = 22 if method.startswith("gibbs") else 48
    result = vbdeblur.restore(expose(CAMERA[:side, 40 : 40 + side], "box:3", 2)[0], "box:3", method=method)
    errors = standardised(result, 40)
    assert rms(errors.mean(0)) < 0.3 and rms(errors) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("method", ["vb", "smooth"])
def test_draws_follow_a_field(method):
    blur = vbdeblur.Blur(FIELD, (30, 200))
    frame = blur.apply(np.tile(CAMERA, 2)[:34, :204]) + np.random.default_rng(0).normal(0, 2, (30, 200))
    spread = standardised(vbdeblur.restore(frame, FIELD, method=method), 24).std((0, 1))
    assert abs(ndimage.uniform_filter1d(spread, 15) - 1).max() < 0.15


def test_colours_err_together_and_planes_apart():
    result = vbdeblur.restore(expose(COFFEE[:60, :60], "gauss:1", 2)[0], "gauss:1", channel_axis=-1)
    errors = standardised(result, 8)
    assert rms(errors) == pytest.approx(1, abs=0.05) and np.mean(errors[..., 0] * errors[..., 1]) > 0.2
    plane = expose(CAMERA[:50, :50], "gauss:1", 2)[0]
    errors = standardised(vbdeblur.restore([plane, plane], "gauss:1", method="smooth"), 8)
    assert abs(np.mean(errors[:, 0] * errors[:, 1])) < 0.05


@pytest.mark.parametrize("method", ["vb:patch", "smooth"])
def test_draws_depend_on_the_seed_alone(method, request):
    frame = expose(CAMERA[:, :110], "box:3", 2)[0]
    result = vbdeblur.restore(frame, "box:3", method=method, jobs=2)
    draws = result.draws(3)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).draws(2), draws[:2])
    assert np.array_equal(vbdeblur.restore(frame, "box:3", method=method, jobs=1).draws(3), draws)
    size = rms(draws, result.mean)
    assert rms(result.draws(3, seed=1), draws) > size
    request.getfixturevalue("small_tiles")
    tiled = vbdeblur.restore(frame, "box:3", method=method)
    assert len(tiled._posterior.pieces) > 1 and rms(tiled.draws(3), draws) < 0.1 * size


@pytest.mark.parametrize("camera", ["plain", "counts"])
def test_the_defaults_error_bars_hold_for_sums(camera):
    frame, truth = expose(CAMERA, "gauss:1.5", 3 * (camera == "plain"))
    result = vbdeblur.restore(frame if camera == "plain" else counts(frame), "gauss:1.5")
    draws = result.draws(48)
    for side in (3, 9):
        error, deviation = (
            ndimage.uniform_filter(result.mean - truth, side),
            ndimage.uniform_filter(draws, side, axes=(1, 2)).std(0),
        )
        assert 0.89 < np.mean(abs(error) < 2 * deviation) < 0.99


def test_an_empty_plane_draws_nothing():
    plane = expose(CAMERA[:30, :30], "box:3", 2)[0]
    draws = vbdeblur.restore([plane, plane * np.nan], "box:3", method="smooth").draws(2)
    assert np.isfinite(draws[:, 0]).all() and np.isnan(draws[:, 1]).all()


def test_impossible_draws_are_refused():
    result = vbdeblur.restore(CAMERA[:20, :20], "box:3", method="smooth")
    for n, seed, cause in [(0, 0, "at least 1"), (1.5, 0, "whole"), (1, -1, "negative"), (10**12, 0, "GiB")]:
        with pytest.raises(UsageError, match=cause):
            result.draws(n, seed)
    with pytest.raises(UsageError, match="need the variance"):
        vbdeblur.restore(CAMERA[:20, :20], "box:3", method="smooth", variance=False).draws(1)


@pytest.mark.usefixtures("small_tiles")
def test_away_from_a_subject_the_draws_have_the_inputs_noise():
    frame = expose(np.tile(CAMERA[:40], 4), "box:3", 2)[0]
    errors = standardised(vbdeblur.restore(frame, "box:3", subject=(0, 0, 60, 38), method="smooth"), 2)
    assert rms(errors[..., -100:]) == pytest.approx(1, abs=0.05)
