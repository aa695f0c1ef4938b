import numpy as np
import pytest
from bursts import SEEING, STREAKS

import vbdeblur
from vbdeblur.combine.equivalent import Equivalent, stacked
from vbdeblur.linalg.grid import power


def equivalent_of(kernels, variances):
    return Equivalent.of(kernels, np.array(variances, float), 1, lambda laplacian: laplacian)


@pytest.mark.parametrize("kernels", [STREAKS, SEEING])
def test_the_equivalent_frame_passes_what_the_shots_pass_and_its_noise_is_white(kernels):
    equivalent = equivalent_of(kernels, variances := [1, 2, 4, 1])
    stack = stacked(equivalent.kernels, equivalent.shares, (40, 40), 1)
    (matched, plain), transfers = equivalent.filters(stack), [stack.grid.transfer(kernel) for kernel in kernels]
    shots = list(zip(transfers, equivalent.shares, variances, strict=True))
    noise = sum(power(share * (matched * transfer.conj() + plain)) * v for transfer, share, v in shots)
    information = sum(power(transfer) / v for transfer, _, v in shots)
    assert np.allclose(noise, 1 / sum(1 / v for v in variances), rtol=0.02)
    assert np.std(abs(stack.grid.transfer(equivalent.kernel)) - np.sqrt(information * noise)) < 0.02


def test_like_blurs_keep_their_kernel():
    disk = vbdeblur.psf("disk:3")
    assert np.allclose(equivalent_of([disk, disk], [1, 3]).kernel, disk, atol=1e-5)
