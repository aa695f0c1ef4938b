"""Turn a measured or typed picture of a point into a kernel, and say what that took."""

from __future__ import annotations

import numpy as np

from vbdeblur.arrays import Array
from vbdeblur.errors import UsageError


def as_kernel(values: Array) -> tuple[Array, list[str]]:
    kernel = values.astype(float)
    if not np.isfinite(kernel).all() or kernel.sum() <= 0:
        raise UsageError("it has no light in it")
    return kernel / kernel.sum(), []
