"""Bins against scikit-image's."""

import numpy as np
import pytest
from skimage.measure import block_reduce

from vbdeblur.linalg.binning import binned, enlarged


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 7), (2, 16, 33)])
@pytest.mark.parametrize("side", [1, 3, 16])
def test_a_bin_is_the_mean_of_the_pixels_that_it_has(shape, side):
    planes = np.random.default_rng(0).random(shape)
    bins = binned(planes, side)
    assert np.allclose(bins, block_reduce(planes, (1, side, side), np.nanmean, np.nan))
    assert np.allclose(binned(enlarged(bins, side, shape), side), bins)
