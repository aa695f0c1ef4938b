"""The evidence's gradient, the forms, and the fields that they give."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import vbdeblur
from vbdeblur.blind import estimate_psf, kernels
from vbdeblur.blind.evidence import KernelEvidence
from vbdeblur.blind.fields import SoftCorners
from vbdeblur.blind.forms import FreeForm, Trail
from vbdeblur.blind.pyramid import Pyramid
from vbdeblur.model.source import ArraySource
from vbdeblur.optics import families
from vbdeblur.optics.measured import centre_and_spread

RNG = np.random.default_rng(0)
TRAIL = Trail.random(RNG, 8)
ROLL = Trail(np.vstack([TRAIL.values, Trail.random(RNG, 7).values[1], np.zeros(TRAIL.values.shape[1])]), 150)


@pytest.mark.parametrize(
    "form", [TRAIL, ROLL, FreeForm.of(RNG.random((5, 7))), SoftCorners(np.array([1, 1, 0.5]), 150)]
)
def test_gradients_match_finite_differences(form):
    pyramid = Pyramid(ArraySource(ndimage.gaussian_filter(data.camera()[None, 100:260, 150:310], 1)))
    evidence = KernelEvidence(pyramid.tiles(1, 81, (2, 2), False))
    rendered, backward = form.render(evidence.places)
    nuisance = evidence.fit(rendered)
    gradient = backward(evidence.slope(rendered, nuisance)[1]) - 100 * form.cost()[1]
    step = 2e-3 * gradient / np.linalg.norm(gradient)

    def score(moved):
        return evidence.slope(moved.render(evidence.places)[0], nuisance)[0] - 100 * moved.cost()[0]

    up, down = (score(replace(form, values=form.values + sign * step)) for sign in (1, -1))
    assert (up - down) / 2 == pytest.approx(np.vdot(gradient, step), rel=0.1)


def test_a_roll_moves_each_point_across_its_radius():
    values = np.zeros_like(ROLL.values)
    values[2, 0] = 5
    right, below = Trail(values, 100).render(np.array([[0.0, 100], [100, 0]]))[0]
    spreads = [centre_and_spread(kernel)[1] for kernel in (right, below)]
    assert spreads == [pytest.approx(pair, abs=0.1) for pair in ([5 / 2**0.5, 0.42], [0.42, 5 / 2**0.5])]


@pytest.mark.parametrize("factor", [0.4, 1, 3])
def test_resampling_keeps_a_kernel_in_place_and_scales_its_width(factor):
    centre, spread = centre_and_spread(kernels.enlarge(families.gauss(3), factor))
    assert centre == pytest.approx([0, 0], abs=1e-9) and spread == pytest.approx([3 * factor] * 2, rel=0.02)


@pytest.mark.parametrize("form", [ROLL, SoftCorners(np.array([0.7, 2.2, 0.8]), 200)], ids=["roll", "lens"])
def test_a_field_is_found(form):
    line = np.linspace(-143.5, 143.5, 7)
    truth = form.render(np.stack(np.meshgrid(line, line, indexing="ij"), -1).reshape(-1, 2))[0]
    blur = vbdeblur.Blur(truth.reshape(7, 7, *truth.shape[1:]).astype(float), (288, 288))
    scene = data.astronaut().mean(2)[::-1, 100:][*map(slice, blur.scene_shape)]
    found = estimate_psf(ArraySource((blur.apply(scene) + RNG.normal(0, 1, (288, 288)))[None]), "auto")
    assert found.kernel.shape[:2] == (7, 7)
    corners = [(0, 0), (0, 6), (6, 0), (6, 6)]
    assert min(kernels.likeness(found.kernel[i, j], truth[7 * i + j]) for i, j in corners) > 0.9
