"""Every result is checked against its data."""

import numpy as np
import pytest
from photographs import CAMERA, expose, rms

from vbdeblur import psf, restore
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.model.spectrum import fit_spectra
from vbdeblur.operators.convolution import Convolution
from vbdeblur.pipeline.check import check
from vbdeblur.solvers.base import Posterior

FRAME, TRUTH = (((a - 128) / 255).astype(np.float32) for a in expose(CAMERA, "gauss:2", 2))
DATA = Likelihood(
    FRAME,
    np.ones_like(FRAME),
    Convolution(psf("gauss:2"), FRAME.shape),
    fit_spectra([FRAME], psf("gauss:2"), None),
    False,
    (0, 0),
)


def test_the_truth_passes():
    assert check(DATA, Posterior(TRUTH, np.full_like(TRUTH, 1e-6)), 1, False) is None


@pytest.mark.parametrize("fault", ["shifted", "ripples that the blur hides", "not a number"])
def test_a_wrong_part_falls_back_and_is_less_certain(fault):
    wrong, part = TRUTH.copy(), np.s_[48:64, 48:64]
    ripples = 5 * np.outer(*[np.hanning(16) * (-1) ** np.arange(16)] * 2)
    wrong[part] += {"shifted": 0.4, "ripples that the blur hides": ripples, "not a number": np.nan}[fault]
    failure = check(DATA, Posterior(wrong, np.full_like(TRUTH, 1e-6)), 1, False)
    assert failure.pixels[part].all() and failure.fallback.variance[part].min() > 1e-4
    assert rms(failure.fallback.mean[part], TRUTH[part]) < rms(FRAME[part], TRUTH[part])
    assert np.array_equal(failure.fallback.mean[112:, 112:], TRUTH[112:, 112:])


def test_a_textbook_method_stays_exact_and_warns():
    result = restore(FRAME, "gauss:2", method="tikhonov", weight=30)
    assert [notice.code for notice in result.notices] == ["unexplained"]
    assert np.std(result.mean) < 0.05 * np.std(FRAME)


def test_a_series_has_one_prior():
    stars = np.zeros((64, 64))
    stars[[15, 30, 44, 48], [20, 45, 14, 33]] = 3000, 900, 5000, 1500
    planes = [expose(scene, "gauss:1.5", 2)[0] for scene in (CAMERA[:64, :64], stars, stars, stars)]
    assert restore(np.stack(planes), "gauss:1.5", axes="TYX").method == "vb:emission"
    assert restore(np.stack(planes[:2]), "gauss:1.5", axes="CYX").method == "vb:patch, vb:emission"
