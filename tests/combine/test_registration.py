import numpy as np
import pytest
from bursts import PHOTO, SEEING, STREAKS, shoot, sky, turn
from skimage import data

import vbdeblur
from vbdeblur.combine.register import Reference
from vbdeblur.combine.shot import Exposure, Shot
from vbdeblur.combine.warp import Warp
from vbdeblur.core.arrays import whole
from vbdeblur.core.settings import Settings
from vbdeblur.errors import DeblurError
from vbdeblur.pipeline.parts import Image


def place(first, other, kernels):
    shots = [Shot("", lambda pixels=pixels: Image(pixels, "YX")) for pixels in (first, other)]
    exposures = [Exposure(shot, kernel, Settings()) for shot, kernel in zip(shots, kernels, strict=False)]
    return Reference(exposures[0], whole(first.shape)).place(exposures[1], Warp())


@pytest.mark.parametrize(
    ("scene", "kernels", "shift", "degrees", "shape", "side"),
    [
        (PHOTO, STREAKS, (2.3, -4.6), 0, (129, 129), 129),
        (PHOTO, STREAKS, (-41.5, 38.2), 3, (129, 129), 129),
        (PHOTO, SEEING, (5, 7), 171, (101, 141), 129),
        (PHOTO, [vbdeblur.psf("motion:31,20"), vbdeblur.psf("motion:25,100")], (6.4, 1), -1, (201, 201), 201),
        (np.tile(PHOTO, (2, 2))[200:], STREAKS, (12.4, 20.7), 0.4, (501, 501), 501),
        (sky(40), SEEING, (9.2, -6.5), 2, (129, 129), 129),
    ],
)
def test_motion_is_found_to_a_fraction_of_a_pixel(scene, kernels, shift, degrees, shape, side):
    first = shoot(scene, kernels[0], noise=3, shape=(side, side))
    placed = place(first, 0.4 * shoot(scene, kernels[1], shift, degrees, 3, 1, shape) + 50, kernels)
    corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * (side - 1)
    true = turn(-degrees) @ (corners - (side - 1) / 2 - np.array(shift)[:, None]) + (np.array(shape)[:, None] - 1) / 2
    assert abs(placed.warp(corners) - true).max() < 0.25


def test_a_passer_by_does_not_pull_the_motion():
    shots = [0.3 * shoot(PHOTO, SEEING[0], shift, noise=3, seed=seed) for seed, shift in enumerate([(0, 0), (2, 3)])]
    shots[0][40:100, 10:35] = shots[1][40:100, 70:95] = data.brick()[:60, :25]
    assert abs(place(*shots, [SEEING[0]] * 2).warp(np.full((2, 1), 64)).ravel() - (62, 61)).max() < 0.15


@pytest.mark.parametrize(
    ("scene", "other"), [(PHOTO, data.moon().astype(float)), (sky(60), sky(60, 1)), (PHOTO, np.full((300, 300), 9.0))]
)
def test_another_scene_is_not_matched(scene, other):
    with pytest.raises(DeblurError, match="could not be matched"):
        place(shoot(scene, SEEING[0], noise=3), shoot(other, SEEING[1], noise=3, seed=1), SEEING)
