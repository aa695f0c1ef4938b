"""Pixels that never went through the blur are left as they are, and spoil no others."""

import imagecodecs
import numpy as np
import pytest
from photographs import CAMERA, counts, eight_bit, expose, rms
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from vbdeblur import restore


def covering(kind, shape):
    rows, columns = np.indices(shape)
    if kind == "label":
        sheet = Image.new("L", shape[::-1])
        ImageDraw.Draw(sheet).text((8, 60), "12:45 CAM 3", 255, ImageFont.load_default(18), stroke_width=1)
        return np.asarray(sheet) > 127
    return {"bars": abs(rows - shape[0] / 2) > shape[0] / 2 - 20, "turned": rows < 35 - 0.3 * columns}[kind]


@pytest.mark.parametrize("spec", ["gauss:2", "disk:4", "motion:11,60"])
@pytest.mark.parametrize(
    ("kind", "value"), [("bars", 0), ("bars", 255), ("turned", -9999), ("turned", -3.4e38), ("label", 0)]
)
def test_an_overlay_is_kept_and_harms_nothing(spec, kind, value):
    frame, truth = expose(0.8 * CAMERA + 40, spec, 1.5)
    clean, covered = restore(frame, spec), covering(kind, frame.shape)
    result, away = restore(np.where(covered, value, frame), spec), ~ndimage.maximum_filter(covered, 13)
    assert np.mean(result.mean[covered] == value) > 0.97 and not result.warnings
    assert rms(result.mean[away], truth[away]) < 1.12 * rms(clean.mean[away], truth[away])


def test_a_white_label_is_not_a_row_of_lamps():
    frame, truth = expose(0.6 * CAMERA, "gauss:2", 1.5)
    covered = covering("label", frame.shape)
    result, away = restore(eight_bit(np.where(covered, 255, frame)), "gauss:2"), ~ndimage.maximum_filter(covered, 5)
    assert np.mean(result.mean[covered] == 255) > 0.97
    assert rms(result.mean[away], truth[away]) < 0.75 * rms(frame[away], truth[away])


def test_bars_are_found_through_jpegs_ripples():
    frame, truth = expose(0.8 * CAMERA + 40, "gauss:2", 1.5)
    frame[:21] = frame[-19:] = 0
    stored, inside = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(eight_bit(frame), 85)), np.s_[22:-20]
    mean = restore(stored, "gauss:2").mean
    assert rms(mean[inside], truth[inside]) < 0.8 * rms(stored[inside], truth[inside]) and abs(mean[:18]).max() < 10


@pytest.mark.parametrize("spec", ["gauss:0.7", "gauss:2", "disk:3", "box:5", "motion:9,0"])
def test_a_blurred_drawing_has_no_overlay(spec):
    drawing = np.full((90, 90), 20.0)
    drawing[20:50, 20:40], drawing[60, 10:80], drawing[15:80:13, 60] = 200, 255, 2000
    assert restore(eight_bit(expose(drawing, spec)[0]), spec, method="smooth").counts["unblurred"] == 0


@pytest.mark.parametrize("value", [1e9, -3.4e38])
def test_a_wild_pixel_harms_no_other(value):
    frame, truth = expose(CAMERA, "gauss:2", 2)
    clean = restore(frame, "gauss:2").mean
    frame[10, 10] = value
    assert rms(restore(frame, "gauss:2").mean, truth) < 1.03 * rms(clean, truth)


@pytest.mark.parametrize("seed", range(4))
def test_the_shot_noise_of_dim_cells_is_no_caption(seed):
    cells = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(230, 230)), 9)
    frame = counts(expose(0.3 + 6 * (cells > 0.6 * cells.std()), "gauss:1.7")[0], seed).astype(np.float32)
    assert restore(frame, "gauss:1.7", method="smooth", variance=False).counts["unblurred"] == 0


def test_a_scale_bar_is_found_among_stars_that_dwarf_the_noise():
    rng, sky = np.random.default_rng(0), np.full((160, 160), 100.0)
    sky[*rng.integers(5, 130, (2, 60))] = 10 ** rng.uniform(4, 6, 60)
    frame = rng.normal(ndimage.gaussian_filter(sky, 0.8), 3).astype(np.float32)
    frame[145:147, 90:145] = frame.max()
    mean = restore(frame, "gauss:0.8").mean
    assert (mean[145:147, 90:145] == frame.max()).all() and abs(mean[149:] - 100).max() < 30
