"""What sensors and pipelines do to a frame: stripes, hum, smoothed noise, gaps, few photons and full wells."""

import numpy as np
import pytest
from photographs import counts, coverage, expose, rms
from scipy import ndimage
from skimage import data

from vbdeblur import psf, restore
from vbdeblur.errors import DeblurError
from vbdeblur.model.stripes import without_stripes

SCENE = data.camera()[60:260, 150:350].astype(float)
FRAME, TRUTH = expose(SCENE, "gauss:2", 2)
RNG = np.random.default_rng(1)
ROWS, COLUMNS = np.indices(FRAME.shape)
FAULTS = {
    "rows": RNG.normal(0, 2, (len(FRAME), 1)),
    "columns": RNG.normal(0, 3, len(FRAME)),
    "hum": 3 * np.sin(1.1 * ROWS + 0.7 * COLUMNS),
}


def sky(fluxes, side=96, level=100.0):
    """Stars on a grid, with a label for each."""
    scene, labels = np.full((side, side), level), np.zeros((side, side), int)
    places = [(y, x) for y in range(20, side - 14, 18) for x in range(20, side - 14, 18)]
    for label, (place, flux) in enumerate(zip(places, fluxes, strict=False), 1):
        scene[place] += flux
        labels[place[0] - 4 : place[0] + 5, place[1] - 4 : place[1] + 5] = label
    return scene, labels


@pytest.mark.parametrize("method", ["vb", "smooth"])
@pytest.mark.parametrize("fault", FAULTS)
def test_stripes_and_hum_cost_little(fault, method):
    clean, result = (restore(frame, "gauss:2", method=method) for frame in (FRAME, FRAME + FAULTS[fault]))
    assert rms(result.mean, TRUTH) < 1.15 * rms(clean.mean, TRUTH) and coverage(result, TRUTH) > 0.9


def test_ruled_lines_are_the_scenes():
    scene = np.full((150, 150), 220.0)
    scene[::13] = 40
    frame, truth = expose(scene, "gauss:1.5", 2)
    assert rms(restore(frame, "gauss:1.5").mean, truth) < 0.8 * rms(frame, truth)


@pytest.mark.parametrize("method", ["vb", "smooth"])
def test_known_pixels_improve_when_most_are_missing(method):
    known = np.random.default_rng(0).random(FRAME.shape) < 0.2
    mean = restore(FRAME, "gauss:2", mask=known, method=method).mean
    assert rms(mean[known], TRUTH[known]) < 0.95 * rms(FRAME[known], TRUTH[known])


def test_smoothed_noise_makes_no_stars_and_sums_stay_honest():
    scene, labels = sky([3000] * 49, 150)
    frame, truth = expose(np.pad(scene, 8, "edge"), "gauss:2")
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 10, frame.shape), 0.8)
    result = restore(frame + noise, "gauss:2")
    table, sums = result.measure(labels), ndimage.sum_labels(truth, labels, np.arange(1, 50))
    assert result.mean[labels == 0].max() < 100 + 6 * noise.std() and rms((table["sum"] - sums) / table["sum_sd"]) < 1.4


@pytest.mark.parametrize("level", [0.3, 1.0])
def test_a_faint_sky_keeps_its_light(level):
    frame = counts(expose(sky([300] * 9, level=level)[0], "gauss:2")[0])
    assert restore(frame, "gauss:2").mean.sum() == pytest.approx(frame.sum(), rel=0.03)


@pytest.mark.parametrize("stated", [None, 2800])
def test_a_saturated_star_stays_one_star_after_a_flat_field(stated):
    frame, truth = expose(sky([3e5, 2e4, 9e3, 5e3])[0], "gauss:2")
    flat = 1 + 0.02 * np.random.default_rng(0).standard_normal(frame.shape)
    mean = restore(counts(frame * flat).clip(0, 3000) / flat, "gauss:2", saturation=stated).mean
    assert np.unravel_index(mean.argmax(), mean.shape) == np.unravel_index(truth.argmax(), truth.shape)
    assert ndimage.label(mean > 0.05 * mean.max())[1] <= 2 and mean[8:17, 8:17].sum() == pytest.approx(3e5, rel=0.2)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_values_whose_variance_no_double_can_hold_are_refused(unit):
    with pytest.raises(DeblurError, match="rescale"):
        restore(unit * FRAME, "gauss:2")


def test_a_bar_in_one_plane_of_a_stack_is_no_stripe():
    kernel, rng = psf("gauss:1.2"), np.random.default_rng(0)
    stack = rng.normal(size=(6, 64, 64)).astype(np.float32)
    stack[2, ::9] += 30
    assert np.array_equal(without_stripes(stack, kernel)[0], stack)
    stack += rng.normal(0, 3, (6, 64, 1))
    assert without_stripes(stack, kernel)[0][0].std() < 0.7 * stack[0].std()


def test_a_zero_border_beside_a_faint_sky_is_padding():
    frame = expose(sky([3e4] * 16, level=45)[0], "gauss:2", 2.5)[0]
    frame[:, :8] = 0
    assert not restore(frame, "gauss:2").mean[:, :8].any()


def test_a_psf_that_is_too_wide_digs_no_rings():
    frame = counts(expose(sky([2e4] * 16)[0], "gauss:1.4")[0])
    assert restore(frame, "gauss:2", method="vb:emission").mean.min() > 100 - 2 * 100**0.5


def test_a_full_well_does_not_make_a_field_of_stars_look_like_bodies():
    frame = counts(expose(sky([4e3] * 5 + [3e6] + [4e3] * 30, 130)[0], "gauss:2")[0]).clip(0, 3000)
    (report,) = restore(frame, "gauss:2", saturation=3000, method="vb:emission").reports
    assert report.findings[0].parameters["pointedness"] > 0.8
