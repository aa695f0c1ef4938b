import numpy as np
import pytest

import vbdeblur
from vbdeblur.errors import UsageError
from vbdeblur.operators.kernels import trimmed
from vbdeblur.optics.field import mosaic

GAUSS = vbdeblur.psf("gauss:1")


def test_each_kernel_is_scaled_and_none_is_moved():
    values = np.zeros((1, 2, 9, 9), np.uint8)
    values[0, 0, 0, 0], values[0, 1, 4, 4] = 200, 3
    assert np.array_equal(vbdeblur.psf(values), values > 0)


@pytest.mark.parametrize(("value", "cause"), [(0, "is empty"), (np.nan, "holds NaN"), (-1, "is empty")])
def test_a_bad_kernel_is_named(value, cause):
    values = np.tile(GAUSS, (2, 3, 1, 1))
    values[1, 2] = value
    for load in (vbdeblur.psf, lambda field: vbdeblur.Blur(field, (8, 8))):
        with pytest.raises(UsageError, match=rf"kernel \[1, 2\] {cause}"):
            load(values)


def test_a_field_with_its_axes_the_other_way_round_is_refused():
    with pytest.raises(UsageError, match="rows x columns x height x width"):
        vbdeblur.psf(np.tile(GAUSS, (5, 5, 1, 1)).transpose(2, 3, 0, 1))


def test_trimming_keeps_the_origin():
    kernel = np.zeros((10, 11))
    kernel[4, 5], kernel[5, 7] = 0.75, 0.25
    assert np.array_equal(trimmed(kernel), kernel[4:7, 3:8])


def test_the_mosaic_lies_as_the_frame_does():
    field = np.zeros((2, 3, 2, 2))
    field[..., 0, 0], field[1, 2, 1, 1] = 2, 1
    assert mosaic(field).shape == (5, 8) and mosaic(field)[4, 7] == 0.5
