"""A blurred subject in a sharp frame."""

import numpy as np
import pytest
from scipy import ndimage, signal
from skimage import data

import vbdeblur
from vbdeblur.errors import DeblurError
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.unresolved import unresolved_variance

KERNEL = vbdeblur.psf("motion:13,20")
BOX = (34, 44, 152, 132)
INSIDE = np.zeros((220, 220), bool)
INSIDE[50:170, 40:180] = True
TRUTH = np.where(INSIDE, data.camera()[70:290, 160:380], data.gravel()[:220, :220]).astype(float)


def smeared(image):
    return signal.fftconvolve(image, KERNEL, "same")


FRAME = np.random.default_rng(0).normal(smeared(INSIDE * TRUTH) + (1 - smeared(INSIDE * 1.0)) * TRUTH * ~INSIDE, 1)
FRAME += (1 - smeared(INSIDE * 1.0)) * data.gravel()[:220, :220] * INSIDE


@pytest.mark.parametrize("psf", [KERNEL, "motion:auto"], ids=["given", "estimated"])
def test_the_subject_is_sharpened_and_the_rest_is_the_inputs_own(psf):
    result = vbdeblur.restore(FRAME, psf, subject=BOX)
    before, after = FRAME - TRUTH, result.mean - TRUTH
    assert after[INSIDE].std() < 0.75 * before[INSIDE].std() and after[~INSIDE].std() < 1.02 * before[~INSIDE].std()
    far = ~ndimage.binary_dilation(INSIDE, np.ones((13, 13)))
    assert np.array_equal(result.mean[far], FRAME[far])
    assert np.mean(after**2 < 1.96**2 * result.variance) > 0.8 and not result.counts["missing"]


def test_a_doubtful_psf_leaves_no_halo():
    result = vbdeblur.restore(FRAME, PSF(vbdeblur.psf("motion:19,20"), "estimate", doubt=0.3), subject=BOX)
    low, high = ndimage.minimum_filter(FRAME, 21), ndimage.maximum_filter(FRAME, 21)
    assert (result.mean > low - 1e-3).all() and (result.mean < high + 1e-3).all() and (result.mean != FRAME).any()


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        ((100, 100, 200, 50), "outside the image"),
        ((1, 2, 3), "a corner and a size"),
        (np.zeros((220, 220)), "is empty"),
        (np.ones((20, 20)), "fits neither"),
        ((100, 100, 4, 4), "too small"),
    ],
)
def test_a_subject_that_cannot_be_meant_is_refused(subject, words):
    with pytest.raises(DeblurError, match=words):
        vbdeblur.restore(FRAME, KERNEL, subject=subject)


@pytest.mark.parametrize("width", [1.5, 5])
def test_blur_that_is_left_is_covered_by_the_variance(width):
    sharp = data.camera()[70:290, 160:380].astype(float)
    blurred = ndimage.gaussian_filter(sharp, width)
    variance = unresolved_variance(blurred[None], width)[0] + 1
    assert np.mean((blurred - sharp) ** 2 < 1.96**2 * variance) > 0.9
    assert variance.mean() < 6 * np.mean((blurred - sharp) ** 2)
