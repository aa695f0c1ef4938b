import numpy as np
import pytest
from bursts import SEEING, STREAKS

import vbdeblur
from vbdeblur.combine.equivalent import Equivalent
from vbdeblur.linalg.grid import Grid, power


@pytest.mark.parametrize("kernels", [STREAKS, SEEING])
def test_the_equivalent_frame_passes_what_the_shots_pass_and_its_noise_is_white(kernels):
    variances, grid = np.array([1.0, 2, 4, 1]), Grid((64, 64), (1, 1))
    equivalent = Equivalent.of(kernels, variances)
    transfers = [grid.transfer(kernel) for kernel in kernels]
    noise = sum(power(own) * v for own, v in zip(equivalent.filters(grid, transfers), variances, strict=True))
    information = sum(power(transfer) / v for transfer, v in zip(transfers, variances, strict=True))
    assert np.allclose(noise, 1 / (1 / variances).sum(), rtol=1e-3)
    assert np.std(abs(grid.transfer(equivalent.kernel)) - np.sqrt(information * noise)) < 0.02


def test_like_blurs_keep_their_kernel():
    disk = vbdeblur.psf("disk:3")
    assert np.allclose(Equivalent.of([disk, disk], np.array([1.0, 3])).kernel, disk, atol=1e-5)
