"""The default method on what real cameras do: shot noise, clipping, hot pixels, JPEG and wrong PSFs."""

import imagecodecs
import numpy as np
import pytest
from photographs import CAMERA, COFFEE, counts, coverage, eight_bit, expose, rms
from scipy import ndimage, signal, stats

from vbdeblur import psf, restore
from vbdeblur.core.settings import Settings
from vbdeblur.model.clipping import beyond, find_limits
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.source import ArraySource, Block
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.planning import make_plan


@pytest.mark.parametrize("offset", [0, 2000])
def test_the_gain_is_found_whatever_the_offset(offset):
    frame, truth = expose(CAMERA**2 / 60 + 10, "gauss:1.5")
    image = (3 * counts(frame) + offset).astype(np.uint16)
    result = restore(image, "gauss:1.5")
    report = result.reports[0]
    assert report.gain == pytest.approx(3, rel=0.15)
    assert report.gain * (offset + 900) + report.floor == pytest.approx(3 * 900, rel=0.15)
    assert coverage(result, 3 * truth + offset) > 0.9


def test_constant_noise_gets_no_gain():
    assert restore(expose(CAMERA, "gauss:1.5", 3)[0], "gauss:1.5").reports[0].gain == 0


def test_a_noise_image_weighs_the_pixels():
    clean, truth = expose(CAMERA, "gauss:1.5")
    deviation = np.where(np.arange(clean.shape[1]) < 60, 12.0, 1.5) * np.ones_like(clean)
    frame = clean + deviation * np.random.default_rng(0).standard_normal(clean.shape)
    told = restore(frame, "gauss:1.5", noise=deviation)
    assert rms(told.mean, truth) < 0.95 * rms(restore(frame, "gauss:1.5", noise=rms(deviation)).mean, truth)


@pytest.mark.parametrize("spec", ["disk:4", "motion:13,60"])
def test_clipped_lights_leave_no_dark_rings(spec):
    lamps = np.zeros_like(CAMERA)
    lamps[[40, 100, 70], [35, 50, 110]] = 4e4, 1e5, 7e4
    frame, truth = expose(0.5 * CAMERA + signal.fftconvolve(lamps, psf("disk:2"), "same"), spec, 1)
    result, truth = restore(eight_bit(frame), spec), truth.clip(0, 255)
    around = ndimage.maximum_filter(truth == 255, 21) & ~ndimage.maximum_filter(truth == 255, 5)
    assert result.counts["clipped"] == np.count_nonzero(eight_bit(frame) == 255)
    assert rms(result.mean.clip(0, 255), truth) < 0.4 * rms(eight_bit(frame), truth)
    assert np.quantile((result.mean - truth)[around], 0.02) > -35


def test_a_white_page_is_not_a_field_of_lamps():
    page = np.full((100, 100), 255.0)
    page[20:80:9, 15:85] = page[20:80, 15:85:17] = 20
    frame, truth = expose(page, "gauss:1.2", 1)
    result = restore(eight_bit(frame), "gauss:1.2")
    assert np.quantile(result.mean, 0.99) < 285
    assert rms(result.mean.clip(0, 255), truth) < 0.7 * rms(frame, truth)


@pytest.mark.parametrize(("top", "ceiling"), [(4095, 4095), (16383, 16383), (3000, 65535)])
def test_a_sensors_ceiling_is_recognised(top, ceiling):
    values = np.linspace(100, top, 5000).astype(np.uint16)
    assert find_limits(values, values.dtype)[1] == ceiling


def test_a_ceiling_that_the_sample_never_reached_is_still_recognised():
    sky = counts(np.full((60, 60), 200.0))
    plan = make_plan(ArraySource(sky[None]), PSF(psf("gauss:1.5")), Settings("smooth"))
    sky[30:32, 30:32] = 4095
    assert plan.restore(Block(sky[None], (0, 0))).flags["clipped"].sum() == 4


def test_a_clipped_value_is_the_truncated_normals_mean():
    expected = np.array([-20.0, -3, 0, 2, 30])
    exact = stats.truncnorm.mean((1 - expected) / 2, np.inf, expected, 2)
    assert beyond(np.ones(5), expected, 2.0) == pytest.approx(exact)


def test_hot_pixels_are_found_unless_kept():
    frame, truth = expose(CAMERA, "disk:3", 1)
    hot = frame.copy()
    hot[8::31, 11::29] += 150
    result = restore(hot, "disk:3")
    assert result.counts["hot"] == np.count_nonzero(hot != frame)
    assert rms(result.mean, truth) < 1.05 * rms(restore(frame, "disk:3").mean, truth)
    assert restore(hot, "disk:3", keep_hot_pixels=True, method="smooth").counts["hot"] == 0


@pytest.mark.parametrize(("true", "given"), [("gauss:0.5", "gauss:0.5"), ("gauss:0.7", "gauss:1.2")])
def test_an_undersampled_star_is_not_a_hot_pixel(true, given):
    sky = np.full((80, 80), 40.0)
    sky[12::14, 12::14] = np.geomspace(100, 3e4, 25).reshape(5, 5)
    assert restore(counts(expose(sky, true)[0]), given, method="smooth").counts["hot"] == 0


def test_a_hole_is_filled_and_less_certain():
    frame, truth = expose(CAMERA, "gauss:1.5", 2)
    holed, hole = frame.copy(), np.s_[50:58, 60:68]
    holed[hole] = np.nan
    result, whole = restore(holed, "gauss:1.5"), restore(frame, "gauss:1.5")
    assert rms(result.mean, truth) < 1.2 * rms(whole.mean, truth)
    assert result.variance[hole].mean() > 1.5 * whole.variance[hole].mean()


def test_error_bars_hold_deep_in_large_holes():
    frame, truth = expose(CAMERA, "gauss:1.5", 2)
    holes = np.outer(*[(np.arange(len(frame)) - 15) % 40 < 20] * 2)
    result = restore(frame, "gauss:1.5", mask=~holes)
    assert np.mean(((result.mean - truth) ** 2 < 1.96**2 * result.variance)[holes]) > 0.85


@pytest.mark.parametrize("seed", range(5))
def test_a_first_guess_keeps_what_is_known_and_stays_in_range(seed):
    rng = np.random.default_rng(seed)
    values = rng.uniform(3, 5, rng.integers(2, 30, 2 + seed % 2)).astype(np.float32)
    present = rng.random(values.shape) < 0.1
    present.flat[-1] = True
    filled = fill_missing(np.where(present, values, np.nan), present)
    assert np.array_equal(filled[present], values[present]) and 2.999 < filled.min() <= filled.max() < 5.001


def test_jpeg_blocks_are_not_sharpened():
    frame, truth = expose(CAMERA, "gauss:1.8", 0.5)
    image = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(eight_bit(frame), 50))
    result = restore(image, "gauss:1.8")
    assert rms(result.mean, truth) < 0.8 * rms(frame, truth) and not result.warnings


@pytest.mark.parametrize("guess", ["gauss:1.5", "gauss:2.3", "disk:3"])
def test_a_guessed_psf_still_helps(guess):
    frame, truth = expose(CAMERA, "gauss:2", 1)
    assert rms(restore(frame, guess).mean, truth) < 0.9 * rms(frame, truth)


@pytest.mark.parametrize(("true", "given"), [("gauss:1.5", "disk:7"), ("motion:11,30", "motion:11,120")])
def test_a_contradicted_psf_is_kept_and_does_no_harm_and_a_better_one_is_named(true, given):
    frame, truth = expose(CAMERA, true, 1)
    result = restore(frame, given)
    assert result.notices[0].code == "psf-misfit" and f"--psf {true.partition(':')[0]}:" in result.warnings[0]
    assert rms(result.mean, truth) < 1.1 * rms(frame, truth) and coverage(result, truth) > 0.85
    assert result.psf == pytest.approx(psf(given))


def test_a_narrow_psf_is_never_swapped_for_a_much_wider_one():
    frame, _ = expose(CAMERA, "disk:5", 1)
    assert restore(frame, "gauss:1").psf == pytest.approx(psf("gauss:1"))


@pytest.mark.parametrize("spec", ["gauss:0.8", "gauss:1.5", "disk:1.5", "gauss:2"])
@pytest.mark.parametrize("sharp", [CAMERA, COFFEE], ids=["grey", "colour"])
def test_a_sharp_image_survives_a_psf_that_it_never_had(sharp, spec):
    result = restore(eight_bit(sharp), spec, channel_axis=-1 if sharp.ndim == 3 else None)
    assert rms(result.mean, sharp) < 0.3 * sharp.std()
