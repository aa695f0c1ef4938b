"""One image, restored on a finer grid."""

import numpy as np
import pytest
from photographs import coverage, rms
from scipy import ndimage
from skimage import data

import vbdeblur
from vbdeblur.core.arrays import profiles
from vbdeblur.optics.finer import fine_kernel
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.specs import parse_spec
from vbdeblur.pipeline import tiles
from vbdeblur.pipeline.finer import interpolated
from vbdeblur.solvers import BUILT_IN

SCENE = data.camera()[60:204, 170:314].astype(float)


def formula(spec):
    return PSF(vbdeblur.psf(spec), "formula", formula=parse_spec(spec))


def shot(scene, width, scale, noise=2.0):
    """Pixel j is centred on the scene's (j + ½) scale − ½."""
    others = [0] * (scene.ndim - 2)
    soft = ndimage.gaussian_filter(scene, [width * scale] * 2 + others)
    frame = ndimage.shift(soft, [(1 - scale) / 2] * 2 + others, order=5, mode="mirror")[::scale, ::scale]
    return frame + np.random.default_rng(0).normal(0, noise, frame.shape)


@pytest.mark.parametrize(("width", "scale"), [(0.55, 2), (0.7, 3), (0.55, 4)])
def test_a_sharp_lens_gives_more_than_enlarging_does(width, scale):
    frame, psf = shot(SCENE, width, scale), formula(f"gauss:{width}")
    fine, plain = (vbdeblur.restore(frame, psf, scale=each) for each in (scale, 1))
    assert rms(fine.mean, SCENE) < 0.95 * rms(interpolated(plain.mean, scale), SCENE)
    assert coverage(fine, SCENE) > 0.88 and fine.mean.mean() == pytest.approx(frame.mean(), rel=0.003)


def test_a_wide_blur_is_solved_on_the_inputs_grid():
    frame = shot(SCENE, 2.5, 2)
    fine, plain = (vbdeblur.restore(frame, "gauss:2.5", scale=each) for each in (2, 1))
    assert rms(fine.mean, interpolated(plain.mean, 2)) < 0.01 and coverage(fine, SCENE) > 0.88
    assert rms((fine.draws(4) - fine.mean) / np.sqrt(fine.variance)) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("method", sorted(set(BUILT_IN) - {"vb", "gibbs:lasso", "gibbs:tv", "em:tv", "em:lasso"}))
def test_every_method_keeps_a_stars_place_and_flux(method):
    rows, columns = np.indices((20, 20))
    star = 5000 * np.exp(-((rows - 9.25) ** 2 + (columns - 10.75) ** 2) / 2 / 0.8**2) / (2 * np.pi * 0.8**2)
    frame = star + np.random.default_rng(0).normal(0, 3, star.shape)
    result = vbdeblur.restore(frame, formula("gauss:0.8"), scale=2, method=method, noise=3)
    assert np.unravel_index(result.mean.argmax(), (40, 40)) == (19, 22)
    (row,) = result.measure(np.pad(np.ones((10, 10)), 5))
    assert row["pixels"] == 100 and row["sum"] == pytest.approx(5000, rel=0.05) and 10 < row["sum_sd"] < 1500


def test_labels_may_be_on_either_grid():
    result, labels = vbdeblur.restore(shot(SCENE, 0.7, 3), "gauss:0.7", scale=3), np.zeros((48, 48), int)
    labels[5:20, 8:11], labels[30, 30] = 1, 2
    coarse, fine = result.measure(labels), result.measure(labels.repeat(3, 0).repeat(3, 1))
    assert coarse.tolist() == fine.tolist() and coarse["pixels"].tolist() == [45, 1]


def test_tiles_leave_no_seam(monkeypatch):
    frame = shot(np.tile(SCENE[:64], 4), 0.6, 2)
    whole = vbdeblur.restore(frame, "gauss:0.6", scale=2)
    monkeypatch.setitem(tiles.BLOCK_PIXELS, 2, 30_000)
    tiled = vbdeblur.restore(frame, "gauss:0.6", scale=2)
    assert 0 < abs(tiled.mean - whole.mean).mean(0).max() < 1.5 and rms(tiled.draws(1), whole.draws(1)) < 1.5


def test_colour_with_holes_and_clipping():
    scene = 1.2 * data.astronaut()[40:168, 160:288]
    frame, mask = shot(scene, 0.7, 2).round().clip(0, 255).astype(np.uint8), np.ones((64, 64))
    mask[20:23, 30:33] = 0
    fine, plain = (vbdeblur.restore(frame, "gauss:0.7", scale=each, mask=mask, channel_axis=-1) for each in (2, 1))
    enlarged, truth = interpolated(plain.mean.T, 2).T, scene.clip(0, 255)
    assert rms(fine.mean.clip(0, 255), truth) < rms(enlarged.clip(0, 255), truth)


@pytest.mark.parametrize(
    "psf", [np.array([[vbdeblur.psf("gauss:0.6"), vbdeblur.psf("gauss:0.7")]] * 2), np.ones((3, 1, 1)) * [[1, 2, 1]]]
)
def test_a_field_and_a_volume_keep_their_level(psf):
    stack = np.array([shot(SCENE[:48, :60], 0.6, 2)] * 5)
    result = vbdeblur.restore(stack, psf, scale=2, method="smooth")
    assert result.mean.shape == (5, 48, 60) and rms(result.mean, SCENE[:48, :60]) < 0.3 * SCENE[:48, :60].std()


@pytest.mark.parametrize("spec", ["gauss:0.9,0.6,30", "disk:2.5", "motion:7,30", "moffat:2.5,3", "airy:3", "box:4"])
@pytest.mark.parametrize("scale", [2, 3])
def test_a_fine_kernel_is_the_same_picture_of_a_point(spec, scale):
    kernel, fine = vbdeblur.psf(spec), fine_kernel(formula(spec), scale)
    for coarse, line in zip(profiles(kernel), profiles(fine), strict=True):
        places = scale * (np.arange(len(coarse)) - len(coarse) // 2) + len(line) // 2
        assert abs(scale * line[places] - coarse).max() < 0.15 * coarse.max()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"scale": 5}, "from 1 to 4"), ({"scale": 1.5}, "whole number"), ({"scale": 2, "subject": (0, 0, 9, 9)}, "both")],
)
def test_wrong_calls(options, cause):
    with pytest.raises(vbdeblur.UsageError, match=cause):
        vbdeblur.restore(SCENE, "gauss:1", **options)
