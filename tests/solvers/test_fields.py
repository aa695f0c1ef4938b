import pickle

import numpy as np
import pytest
from photographs import CAMERA, coverage, rms
from restoring import small_tiles  # noqa: F401
from scipy import ndimage
from skimage import data
from solver_problems import blocks, likelihood

import vbdeblur
from vbdeblur.errors import UsageError
from vbdeblur.operators.field import WINDOW, Field
from vbdeblur.operators.windows import blend, windows
from vbdeblur.optics.blur import Blur
from vbdeblur.solvers import BUILT_IN
from vbdeblur.solvers.engines import make_engine


def field_of(specs, size):
    kernels = [[vbdeblur.psf(spec) for spec in row] for row in specs]
    return np.array([[np.pad(k, [((size - n) // 2,) * 2 for n in k.shape]) for k in row] for row in kernels])


TURNING = field_of([["motion:5,0", "motion:5,60"], ["gauss:0.6", "motion:5,120"]], 7)
WIDENING = field_of([["gauss:0.7", "disk:2", "motion:9,60"]], 13)


def expose(scene, field, noise=1.5):
    blur = Blur(field, np.subtract(scene.shape, field.shape[2:]) + 1)
    return blur.apply(scene) + np.random.default_rng(0).normal(0, noise, blur.frame_shape), scene[blur.frame]


@pytest.mark.parametrize("order", [0, 1, 2])
def test_the_engines_agree(order):
    frame = expose(blocks((46, 60)), TURNING, 0.02)[0]
    problem = likelihood(frame, TURNING, 0.02)
    engines = [make_engine(problem, order, 0.0, name) for name in ("sparse", "fft")]
    exact, mean = (engine.solve(2500.0, 60.0).x[engine.frame] for engine in engines)
    spreads = [engine.covariance(2500.0, 60.0) for engine in engines]
    deviation, estimate = (spread.variance[e.frame] ** 0.5 for spread, e in zip(spreads, engines, strict=True))
    assert rms((mean - exact) / deviation) < 0.1 and rms(estimate / deviation, 1) < 0.12
    assert spreads[1].degrees_of_freedom == pytest.approx(spreads[0].degrees_of_freedom, rel=0.15)


@pytest.mark.parametrize("method", [name for name in BUILT_IN if name not in ("gibbs:tv", "gibbs:lasso")])
def test_every_method_gains_from_the_field(method):
    light = "lasso" in method or "emission" in method
    stars = 20 + ndimage.gaussian_filter(3e3 * (np.random.default_rng(0).random((40, 40)) < 0.01), 0.6)
    side = 18 if "gibbs" in method else 40
    frame, truth = expose((stars if light else 100 + 150 * blocks((40, 40), 3))[:side, :side], TURNING, 1)
    whole, middle = (vbdeblur.restore(frame, psf, method=method, noise=1) for psf in (TURNING, TURNING.mean((0, 1))))
    error, *others = (rms((image - truth)[2:-2, 2:-2]) for image in (whole.mean, middle.mean, frame))
    assert error < 0.9 * min(others)


def test_the_default_follows_the_blur_without_seams(request):
    frame, truth = expose(data.camera()[130:200, 20:492].astype(float), WIDENING)
    result = vbdeblur.restore(frame, WIDENING)
    parts = windows(Field(WIDENING, frame.shape), WINDOW)
    assert len(parts) > 2 and 0.9 < coverage(result, truth) < 0.99
    overlap = blend(frame.shape, parts, [part.share for part in parts]) < 0.9
    steps = abs(np.gradient(result.mean - truth, axis=1)) / np.sqrt(result.variance)
    assert steps[overlap].mean() < 1.2 * steps[~overlap].mean()
    assert np.array_equal(pickle.loads(pickle.dumps(result)).draws(1), result.draws(1))
    request.getfixturevalue("small_tiles")
    assert rms(vbdeblur.restore(frame, WIDENING).mean, truth) < 1.05 * rms(result.mean, truth)


@pytest.mark.parametrize("method", ["vb", "smooth"])
def test_the_variance_follows_the_local_blur(method):
    field = field_of([["gauss:0.7", "gauss:2"]], 17)
    variance = vbdeblur.restore(expose(np.tile(CAMERA[30:90, 50:90], 7), field)[0], field, method=method).variance
    assert variance[:, -40:].mean() > 2 * variance[:, :40].mean()


@pytest.mark.parametrize("method", ["vb", "smooth"])
def test_holes_and_colours(method):
    frame, truth = expose(data.camera()[130:182, 100:332].astype(float), WIDENING)
    colours = np.dstack([frame, 0.5 * frame, frame + 9])
    colours[:, 90:] = np.nan
    result = vbdeblur.restore(colours, WIDENING, method=method, channel_axis=-1)
    assert np.isfinite(result.mean).all() and np.isfinite(result.variance).all()
    assert rms(result.mean[:, :85, 0], truth[:, :85]) < rms(frame[:, :85], truth[:, :85])


@pytest.mark.parametrize("method", ["vb:patch", "smooth"])
def test_a_level_sky_goes_through_the_field_too(method):
    shifts = np.array([[np.roll(np.pad(vbdeblur.psf("box:3"), 2), shift, 1) for shift in (-2, 1, 2)]])
    dark, bright = (
        vbdeblur.restore(expose(CAMERA[:40, :70] + sky, shifts)[0], shifts, method=method, noise=1.5).mean
        for sky in (0, 1000)
    )
    assert rms(bright - 1000, dark) < 1


def test_the_windows_shares_sum_to_one():
    parts = windows(Field(TURNING, (301, 457)), 96)
    assert len(parts) > 4 and blend((301, 457), parts, [1] * len(parts)) == pytest.approx(1, abs=1e-5)


def test_an_operator_stands_for_its_psf():
    frame = expose(CAMERA[:40, :50], TURNING)[0]
    blur, region = Blur(TURNING, frame.shape), np.s_[4:30, 20:]
    whole = vbdeblur.restore(frame, blur, method="smooth", weight=0.01, noise=1).mean
    assert whole == pytest.approx(
        vbdeblur.restore(frame, TURNING, method="smooth", weight=0.01, noise=1).mean, abs=0.01
    )
    part = vbdeblur.restore(frame[region], blur.crop(region), method="smooth", weight=0.01, noise=1).mean
    assert rms(part[8:-8, 8:], whole[region][8:-8, 8:]) < 0.5
    with pytest.raises(UsageError, match="frame of 34 x 44"):
        vbdeblur.restore(frame[region], blur)
