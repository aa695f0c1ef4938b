"""The network that an estimated PSF ends with, and what users are told of it."""

from functools import cache

import numpy as np
import pytest
from photographs import expose
from PIL import Image
from restoring import in_scratch, rows, run, save  # noqa: F401
from scipy import ndimage
from skimage import data

import vbdeblur
from vbdeblur.blind import fusion, kernels
from vbdeblur.blind.pyramid import Pyramid
from vbdeblur.blind.survey import Survey
from vbdeblur.model.source import ArraySource
from vbdeblur.optics import families
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline import fusing

TRUTH = 20 + 0.8 * data.camera()[70:262, 150:342]


def shot(scene):
    return np.random.default_rng(0).normal(scene, 1).round().clip(0, 255).astype(np.uint8)


def estimate(kernel, **findings):
    return PSF(kernel, "estimate", doubt=0.2, linear_light=False, **findings)


def gain(frame, mean, truth=TRUTH):
    return 10 * np.log10(np.mean((frame - truth) ** 2) / np.mean((mean - truth) ** 2))


def covered(result):
    return np.mean((result.mean - TRUTH) ** 2 < 1.96**2 * result.variance)


@cache
def moved():
    return shot(ndimage.convolve(TRUTH, families.motion(13, 30)))


def test_a_right_kernel_is_trusted():
    result = vbdeblur.restore(moved(), estimate(families.motion(13, 30)))
    assert gain(moved(), result.mean) > 6 and 0.9 < covered(result) < 0.995
    assert result.network and not result.sharp and not result.warnings


def test_a_kernel_that_explained_the_frame_well_is_trusted_more():
    weak, strong = (vbdeblur.restore(moved(), estimate(families.motion(13, 30), score=score)) for score in (1, 10))
    assert gain(moved(), strong.mean) > gain(moved(), weak.mean) and strong.variance.mean() < weak.variance.mean()


def test_only_a_gaussian_is_like_one():
    assert kernels.unlike_gaussian(families.gauss(3, 1.2, 30)) < 0.001
    # A disk of radius r has a variance of r² / 4, and so a squared correlation of (1 − e⁻²)² with that Gaussian.
    assert kernels.unlike_gaussian(families.disk(20)) == pytest.approx(1 - (1 - np.exp(-2)) ** 2, abs=0.02)


def test_a_wrong_kernel_does_no_harm_and_the_variance_owns_up():
    wrong = families.motion(19, 110)
    result = vbdeblur.restore(moved(), estimate(wrong))
    assert gain(moved(), result.mean) > -0.5 and covered(result) > 0.85


@pytest.mark.usefixtures("in_scratch")
def test_a_frame_that_is_half_sharp_is_restored_where_it_is_blurred():
    frame = shot(np.where(np.arange(192) < 96, ndimage.convolve(TRUTH, families.disk(4)), TRUTH))
    save("in.png", frame)
    (row,) = rows("in.png", "--psf", "auto", "--float", "-o", "first.npy")
    mean = np.load("first.npy")
    assert row["network"] and not row["sharp"] and not row["warnings"]
    assert gain(frame[:, :88], mean[:, :88], TRUTH[:, :88]) > 1 and (mean - TRUTH)[:, 112:].std() < 2.5
    run("in.png", "--psf", row["psf_file"], "--float", "-o", "again.npy")
    assert abs(np.load("again.npy") - mean).mean() < 0.1


def test_a_named_method_warns_of_the_sharp_part():
    result = vbdeblur.restore(moved(), estimate(families.disk(2), is_partial=True), method="smooth", engine="fft")
    assert "partly-sharp" in [notice.code for notice in result.notices] and not result.network


@pytest.mark.usefixtures("in_scratch")
def test_sharp_pictures_come_back_as_they_were_and_are_named():
    for name, picture in (("grey", TRUTH), ("colour", data.coffee()[100:292, 200:392])):
        save(f"roll/{name}.png", shot(picture))
    said = run("roll", "--psf", "auto", "-o", "out/", "--jobs", 1).stderr
    assert said.count("already sharp, so left as it was") == 2 and "0 restored, 2 already sharp." in said
    assert "warning" not in said
    for name in ("grey", "colour"):
        assert np.array_equal(Image.open(f"out/{name}.restored.png"), Image.open(f"roll/{name}.png"))


def test_a_sharp_but_noisy_picture_is_cleaned():
    frame = np.random.default_rng(0).normal(TRUTH, 10).clip(0, 255).astype(np.uint8)
    result = vbdeblur.restore(frame, "auto")
    assert not result.sharp and gain(frame, result.mean) > 2


def test_a_large_pictures_wide_blur_is_fused_in_bins(monkeypatch):
    monkeypatch.setattr(fusing, "SIDE", 90)
    kernel = families.motion(25, 30)
    frame = shot(ndimage.convolve(TRUTH, kernel))[:, :191]
    result = vbdeblur.restore(frame, estimate(kernel))
    assert gain(frame, result.mean, TRUTH[:, :191]) > 4
    assert np.mean((result.mean - TRUTH[:, :191]) ** 2 < 1.96**2 * result.variance) > 0.88


def test_patches_leave_no_seam(monkeypatch):
    picture = moved()[None, :150, :181] / np.float32(255)
    whole = fusion.fuse(picture).mean
    monkeypatch.setattr(fusion, "PATCH", 96)
    assert abs(fusion.fuse(picture).mean - whole).mean() < 0.2 * abs(whole - picture).mean()


@pytest.mark.parametrize("spec", ["gauss:1.5", "disk:8", "motion:14,60"])
def test_the_survey_reads_the_size_of_the_blur(spec):
    kernel = vbdeblur.psf(spec)
    survey = Survey.of(
        Pyramid(ArraySource(shot(ndimage.convolve(20 + 0.8 * data.camera()[:320, 90:410], kernel))[None]))
    )
    assert survey.softness > 1 and survey.spread == pytest.approx(kernels.spread(kernel), rel=0.4)


def test_a_shadow_gets_no_hue_that_was_not_near():
    picture = np.ones((3, 64, 64), np.float32) * np.float32([0.15, 0.12, 0.03])[:, None, None]
    mean = picture.copy()
    mean[:, 10, 10], mean[:, 40, 40] = (0.02, 0.03, 0.15), (0.3, 0.4, 0.9)
    held = fusing._without_false_colour(mean, picture, 5)
    assert held[2, 10, 10] - held[0, 10, 10] < 0.04
    held[:, 10, 10] = mean[:, 10, 10]
    assert held == pytest.approx(mean)


def test_the_network_keeps_the_pictures_brightness():
    frame = expose(data.camera()[100:260, 120:280].astype(float), "gauss:2", 2.5)[0]
    assert vbdeblur.restore(frame, "gauss:2", refine_psf=True).mean.mean() == pytest.approx(frame.mean(), abs=0.1)
