"""PSFs from the stars or beads in an image."""

import numpy as np
import pytest
from photographs import CAMERA
from scipy import ndimage, signal

from vbdeblur.blind.beads import psf_of_stack
from vbdeblur.blind.stars import psf_of_stars
from vbdeblur.errors import UsageError
from vbdeblur.files.psf import load_psf, psf
from vbdeblur.model.source import ArraySource


def moffat(fwhm, beta=3.0, offset=(0, 0)):
    down, right = np.indices((41, 41)) - 20 - np.reshape(offset, (2, 1, 1))
    return (1 + (down**2 + right**2) * 4 * (2 ** (1 / beta) - 1) / fwhm**2) ** -beta


def sky(star, count, nebula=0, side=240):
    """`star` is given its offset from a pixel, and its place across the frame from 0 to 1."""
    rng, light = np.random.default_rng(0), np.full((side + 40,) * 2, 100.0)
    for y, x in rng.integers(0, side, (count, 2)):
        light[y : y + 41, x : x + 41] += rng.lognormal(6, 1.2) * star(rng.uniform(-0.5, 0.5, 2), x / side)
    clouds = ndimage.gaussian_filter(rng.normal(size=light.shape), 8)
    return rng.poisson(light + nebula * np.exp(0.7 * clouds / clouds.std()))[20:-20, 20:-20]


def measure(image):
    return psf_of_stars(ArraySource(image[None]), 101)


def distance(kernel, true):
    """How much light would have to change, with the origins together."""
    shape = np.maximum(kernel.shape, true.shape)
    kernel, true = (np.pad(k, [[gap // 2] * 2 for gap in shape - k.shape]) for k in (kernel, true))
    return abs(kernel - true / true.sum()).sum()


@pytest.mark.parametrize(
    ("fwhm", "beta", "count", "nebula"),
    [(3, 3, 40, 0), (3, 3, 1500, 0), (3, 3, 100, 200), (1.5, 3, 100, 0), (3, 2, 60, 0)],
    ids=["sparse", "crowded", "nebulous", "undersampled", "wide wings"],
)
def test_the_psf_is_measured_with_its_wings(fwhm, beta, count, nebula):
    found = measure(sky(lambda offset, _: moffat(fwhm, beta, offset), count, nebula))
    assert found.ndim == 2 and distance(found, moffat(fwhm, beta)) < 0.12


def test_seeing_that_varies_gives_a_field():
    found = measure(sky(lambda offset, place: moffat(3 + 1.5 * place, 3, offset), 80))
    assert found.ndim == 4 and distance(found[2, 0], moffat(3)) < 0.1 and distance(found[2, -1], moffat(4.5)) < 0.1


@pytest.mark.parametrize("true", [psf("motion:12,30"), psf("disk:5") - np.pad(psf("disk:2"), 3) * 0.16])
def test_trails_and_rings_are_measured_as_they_are(true):
    true = ndimage.gaussian_filter(np.pad(true, [[(41 - n) // 2] * 2 for n in true.shape]), 0.8)
    found = measure(sky(lambda offset, _: ndimage.shift(true / true.max(), offset).clip(0), 30))
    assert distance(found, true) < 0.15


def test_a_photograph_and_an_empty_sky_have_no_stars():
    assert measure(CAMERA) is None and measure(sky(None, 0)) is None


@pytest.mark.parametrize("axes", [2, 3])
def test_a_field_of_beads_is_averaged_without_its_clumps_and_cut_off_ones(axes):
    true = ndimage.gaussian_filter(np.pad(np.ones((1,) * axes), 7), (2, 1.3, 1.3)[-axes:])
    rng, scene = np.random.default_rng(0), np.zeros((21, 120, 120)[-axes:])
    plane = scene[10] if axes == 3 else scene
    plane[20::40, 20::40] = 1
    plane[60, 63] = plane[0, 40] = 1  # a pair, and one on the edge
    beads = rng.poisson(100 + signal.fftconvolve(scene, 2000 * true / true.max(), "same").clip(0))
    found = load_psf(beads)
    assert "8 of the 10" in found.notices[0].sentence and distance(found.kernel, true) < 0.1
    assert distance(measure(beads) if axes == 2 else psf_of_stack(ArraySource(beads[None])).kernel, true) < 0.1


def test_a_field_with_no_two_beads_alike_is_refused():
    light = sum(np.pad(moffat(fwhm), [(0, 0), (41 * at, 82 - 41 * at)]) for at, fwhm in enumerate((3, 6, 12)))
    with pytest.raises(UsageError, match="crop it to one bead"):
        psf(np.random.default_rng(0).poisson(100 + 1e4 * np.pad(light, 10)))
