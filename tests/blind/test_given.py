"""What the image says about a PSF that was given: a better one, a refined one, and the light that it acted in."""

import numpy as np
import pytest
from photographs import expose
from scipy import signal
from skimage import data

import vbdeblur
from vbdeblur.blind import better_psf, kernels
from vbdeblur.blind.forms import Trail
from vbdeblur.blind.tone import adds_in_light
from vbdeblur.errors import UsageError
from vbdeblur.model.source import ArraySource
from vbdeblur.optics import families
from vbdeblur.optics.measured import centre_and_spread
from vbdeblur.optics.psf import PSF
from vbdeblur.optics.simulate import observe

SCENE = 20 + 0.8 * data.camera()[70:270, 160:360]
SHAKE = Trail.random(np.random.default_rng(1), 13).kernel


def photograph(kernel, gamma=1):
    rng = np.random.default_rng(0)
    stored = 255 * observe((SCENE / 255) ** gamma, kernel, 0, rng) ** (1 / gamma)
    return rng.normal(stored, 1).round().astype(np.uint8)


@pytest.mark.parametrize(
    ("truth", "given", "named"),
    [("disk:4", "gauss:3", "disk:4"), ("gauss:0", "disk:4", "gauss:0"), ("motion:11,30", "motion:11,30", None)],
)
def test_a_better_psf_is_named_only_where_there_is_one(truth, given, named):
    psf = PSF(vbdeblur.psf(given))
    found = better_psf(ArraySource(photograph(vbdeblur.psf(truth))[None]), psf)
    assert found is psf if named is None else kernels.likeness(found.kernel, vbdeblur.psf(named)) > 0.999


def test_a_shake_is_borne_out_though_the_scene_is_soft():
    psf = PSF(SHAKE)
    assert better_psf(ArraySource(photograph(signal.convolve(SHAKE, families.gauss(1.5)))[None]), psf) is psf


def test_refining_mends_a_width():
    result = vbdeblur.restore(photograph(families.gauss(2)), "gauss:2.6", refine_psf=True, variance=False)
    assert centre_and_spread(result.psf)[1] == pytest.approx([2, 2], abs=0.2)


def test_refining_mends_a_trail_and_keeps_its_place():
    given = np.pad(kernels.enlarge(SHAKE, 1.25), [(4, 0), (0, 0)])
    refined = vbdeblur.restore(photograph(SHAKE), given, refine_psf=True, variance=False).psf
    assert kernels.likeness(refined, SHAKE) > 0.98 > kernels.likeness(given, SHAKE)
    assert centre_and_spread(refined)[0] == pytest.approx(centre_and_spread(given)[0], abs=1.5)


def test_only_one_plane_kernel_can_be_refined():
    with pytest.raises(UsageError, match="only one 2-D kernel"):
        vbdeblur.restore(SCENE, np.ones((2, 2, 3, 3)), refine_psf=True)


@pytest.mark.parametrize("gamma", [1, 2.2])
def test_the_data_say_which_curve_the_blur_acted_under(gamma):
    assert adds_in_light(ArraySource(photograph(SHAKE, gamma)[None]), SHAKE) == (gamma > 1)


def test_a_kernel_of_two_far_parts_keeps_its_brighter_one_when_cut():
    kernel = np.zeros((41, 41))
    kernel[:2, :2], kernel[-2:, -2:] = 0.15, 0.1
    assert kernels.reframe(kernel, 4, 11).max() > 0.24


def test_a_kernel_that_needs_only_another_size_keeps_its_shape():
    frame = expose(data.coffee()[60:316, 150:406, 1].astype(float), "gauss:1.3", 1)[0]
    refined = vbdeblur.restore(frame, "gauss:1", refine_psf=True, method="smooth", variance=False).psf
    assert kernels.spread(refined) == pytest.approx(1.3, rel=0.1)
