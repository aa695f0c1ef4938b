"""The two ways to solve the Gaussian problem inside every textbook method, and the choice between them."""

from __future__ import annotations

import math

from vbdeblur.core.arrays import Shape
from vbdeblur.errors import DeblurError
from vbdeblur.model.likelihood import Likelihood
from vbdeblur.solvers.engines.base import Engine
from vbdeblur.solvers.engines.fft import FftEngine

SPARSE_LIMIT = 50_000_000  # entries in the band of Q, of 8 bytes each
CHEAP_FACTORISATION = 2e7  # unknowns × bandwidth²: up to here, being exact takes about a millisecond
CHEAP_UNKNOWNS = 4096  # however narrow the band


def make_engine(data: Likelihood, order: int, centre: float, choice: str) -> Engine:
    """An engine for `data` under a penalty on differences of that `order`. `choice` is `Settings.engine`."""
    if is_exact(data, order, choice):
        from vbdeblur.solvers.engines.sparse import SparseEngine  # SciPy's sparse arrays are slow to import

        return SparseEngine(data, order, centre)
    return FftEngine(data, order, centre)


def is_exact(data: Likelihood, order: int, choice: str) -> bool:
    """Whether `choice` means the sparse engine here. Refuses a frame that is too large for it."""
    unknowns, width = _band(data.operator.scene_shape, data.kernel.shape, order)
    if choice == "sparse" and unknowns * width > SPARSE_LIMIT:
        frame, kernel = ("×".join(map(str, shape)) for shape in (data.values.shape, data.kernel.shape))
        raise DeblurError(
            f"a {frame} frame with a {kernel} PSF is too large for the sparse engine ({unknowns * width:,} matrix "
            f"entries, and the limit is {SPARSE_LIMIT:,}): use --engine fft, or a smaller --region"
        )
    cheap = unknowns <= CHEAP_UNKNOWNS and unknowns * width**2 <= CHEAP_FACTORISATION
    return choice == "sparse" or (choice == "auto" and cheap)


def fits_sparse(data: Likelihood) -> bool:
    return math.prod(_band(data.operator.scene_shape, data.kernel.shape, 1)) <= SPARSE_LIMIT


def _band(scene: Shape, kernel: Shape, order: int) -> tuple[int, int]:
    """The size of Q and a bound on its bandwidth, with the scene's longest axis numbered first."""
    axes = sorted(zip(scene, kernel, strict=True), key=lambda axis: -axis[0])
    strides = [math.prod(n for n, _ in axes[i + 1 :]) for i in range(len(axes))]
    blur = sum((k - 1) * stride for (_, k), stride in zip(axes, strides, strict=True))
    return axes[0][0] * strides[0], 1 + max(blur, order * strides[0])
