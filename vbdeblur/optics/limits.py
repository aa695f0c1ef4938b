"""How large a PSF may be."""

from __future__ import annotations

import math
from collections.abc import Sequence

from vbdeblur.errors import UsageError

MAX_PSF_WIDTH = 1025  # on any axis, without empty margins
MAX_PSF_VALUES = 2**26  # in all, also of a file with its margins: 512 × 512 × 256


def check_psf_shape(shape: Sequence[float]) -> None:
    """Refuse a kernel that is too large, before it is made."""
    if max(shape) > MAX_PSF_WIDTH:
        raise UsageError(f"it spans {max(shape):.5g} pixels, and the limit is {MAX_PSF_WIDTH}")
    check_psf_values(shape)


def check_psf_values(shape: Sequence[float]) -> None:
    if math.prod(shape) > MAX_PSF_VALUES:
        raise UsageError(f"it has {math.prod(shape):,.0f} values, and the limit is {MAX_PSF_VALUES:,}")
