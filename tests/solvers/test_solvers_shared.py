"""What every registered solver must do, plug-ins included."""

import functools
import pickle

import numpy as np
import pytest
from solver_problems import SKEW, blocks, observe, points, rms

import vbdeblur
from vbdeblur.core.settings import Settings
from vbdeblur.model.source import ArraySource
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.planning import make_plan
from vbdeblur.solvers import gibbs, solver_names

pytestmark = [pytest.mark.parametrize("method", solver_names()), pytest.mark.filterwarnings("error")]
NOISE = 0.005
HOLE = np.s_[18:24, 18:24]


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    for name, value in {"BURN_IN": 1, "PARAMETER_DRAWS": 2, "DRAWS": 16, "FEWEST_EFFECTIVE_DRAWS": 5}.items():
        monkeypatch.setattr(gibbs, name, value)


@pytest.fixture
def few_draws(short_chains, monkeypatch):
    monkeypatch.setattr(gibbs, "DRAWS", 4)


def suited(method, shape=(46, 47), kernel=SKEW, noise=NOISE):
    """A frame and its truth, of the kind that the method's prior describes."""
    return observe(points(shape) if method.endswith(("lasso", "emission")) else blocks(shape), kernel, noise)


@functools.cache
def restored(method):
    return vbdeblur.restore(suited(method)[0], SKEW, method=method, noise=NOISE)


def test_it_sharpens_with_error_bars_that_hold(method):
    (frame, truth), result = suited(method), restored(method)
    assert result.converged and rms(result.mean, truth) < 0.8 * rms(frame, truth)
    assert np.mean((result.mean - truth) ** 2 < 1.96**2 * result.variance) > 0.85
    assert result.variance.min() > 0 and result.variance.mean() < frame.var()


def test_units_do_not_matter(method):
    other = vbdeblur.restore(suited(method)[0] * 1e6 - 3e5, SKEW, method=method, noise=NOISE * 1e6)
    assert rms(((other.mean + 3e5) / 1e6 - restored(method).mean) / restored(method).variance ** 0.5) < 0.5
    assert other.variance.mean() / 1e12 == pytest.approx(restored(method).variance.mean(), rel=0.1)


def test_missing_pixels_are_less_certain(method):
    frame = suited(method)[0]
    frame[HOLE] = np.nan
    engine = "sparse" if method.startswith("gibbs") else "auto"  # in a hole, each matrix-free draw takes long
    result = vbdeblur.restore(frame, SKEW, method=method, noise=NOISE, engine=engine)
    assert np.isfinite(result.mean).all()
    rise = (result.variance / restored(method).variance)[HOLE][1:-1, 1:-1]
    assert np.median(rise) > 1.1


def test_strength_above_one_follows_the_data_more_closely(method):
    frame = suited(method, (26, 27))[0]
    gentle, crisp = (vbdeblur.restore(frame, SKEW, method=method, noise=NOISE, strength=s).mean for s in (0.25, 4))
    inside = frame[1:-1, 1:-2]
    assert rms(observe(crisp, SKEW, 0)[0], inside) < rms(observe(gentle, SKEW, 0)[0], inside)


@pytest.mark.usefixtures("few_draws")
def test_a_pickled_fit_gives_the_same_pixels(method):
    source = ArraySource(suited(method, (22, 23))[0][None])
    plan, block = make_plan(source, PSF(SKEW.astype(np.float32)), Settings(method)), source.read(np.s_[0:16, 0:16])
    first, second = plan.restore(block), pickle.loads(pickle.dumps(plan)).restore(block)
    assert np.array_equal(first.mean, second.mean) and np.array_equal(first.variance, second.variance)


@pytest.mark.usefixtures("few_draws")
def test_a_volume(method):
    if method == "vb:patch":
        pytest.skip("its prior is of flat patches")
    kernel = np.multiply.outer([0.25, 0.5, 0.25], SKEW)
    frame, truth = suited(method, (12, 15, 16), kernel)
    result = vbdeblur.restore(frame, kernel, method=method, axes="ZYX", noise=NOISE, variance=False)
    assert result.variance is None and rms(result.mean, truth) < rms(frame, truth)


def test_a_flat_image_stays_flat(method):
    result = vbdeblur.restore(np.full((20, 20), 77, np.uint8), SKEW, method=method)
    assert rms(result.mean, 77) < 0.1 and np.isfinite(result.variance).all()


def test_an_image_without_noise_improves(method):
    frame, truth = suited(method, (26, 27), noise=0)
    assert rms(vbdeblur.restore(frame, SKEW, method=method).mean, truth) < rms(frame, truth)


@pytest.mark.parametrize(("shape", "engine"), [((1, 1), "auto"), ((1, 1), "fft"), ((1, 20), "fft"), ((2, 2), "auto")])
@pytest.mark.usefixtures("few_draws")
def test_tiny_images(method, shape, engine):
    result = vbdeblur.restore(np.random.default_rng(0).random(shape), SKEW, method=method, engine=engine)
    assert result.mean.shape == result.variance.shape == shape
    assert np.isfinite(result.mean).all() and np.isfinite(result.variance).all() and result.variance.min() >= 0
