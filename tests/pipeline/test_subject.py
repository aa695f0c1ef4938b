"""A blurred subject in a sharp frame."""

import tracemalloc

import numpy as np
import pytest
from scipy import ndimage, signal
from skimage import data

import vbdeblur
from vbdeblur.errors import DeblurError
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.estimating import with_subject
from vbdeblur.pipeline.parts import Image
from vbdeblur.pipeline.subject import Subject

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


def test_too_long_a_psf_does_little_harm():
    result = vbdeblur.restore(FRAME, PSF(vbdeblur.psf("motion:19,20"), "estimate", doubt=0.3), subject=BOX)
    assert (result.mean - TRUTH).std() < 1.05 * (FRAME - TRUTH).std()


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


def test_beside_the_subject_each_channel_has_its_own_noise():
    noises = np.array([4, 12])
    channels = np.random.default_rng(1).normal(smeared(TRUTH)[None], noises[:, None, None])
    result = vbdeblur.restore(channels, KERNEL, axes="CYX", subject=BOX, method="smooth", engine="fft")
    assert np.sqrt(result.variance[:, 5, 5]) == pytest.approx(noises, rel=0.25)


def test_a_large_subject_is_never_held_whole():
    pixels = np.broadcast_to(np.uint8(0), (6000, 6000))
    tracemalloc.start()
    subject = Subject.of(with_subject(Image(pixels, "YX"), (100, 100, 5800, 5800)), PSF(KERNEL))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert subject.misses(np.s_[0:90, 0:90]) and subject.trusted[3000:3001, 100:200].sum() == 94
    assert peak < pixels.size / 2
