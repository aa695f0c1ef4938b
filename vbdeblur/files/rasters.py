"""Pixels that stay on disk, and are read and written by region."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Region, Shape
from vbdeblur.files.raw import RawRaster
from vbdeblur.pipeline.parts import Raster, whole

WHOLE_BYTES = 2**26  # up to this, holding pixels in memory is quicker
SLAB_VALUES = 2**22


def slabs(shape: Shape) -> Iterator[Region]:
    """Regions of a modest size, each contiguous, that cover an array in order."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= SLAB_VALUES)
    step = SLAB_VALUES // math.prod(shape[axis + 1 :])
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        span = slice(start, min(start + step, shape[axis]))
        yield (*(slice(at, at + 1) for at in outer), span, *whole(shape[axis + 1 :]))


def scratch(arrays: Sequence[tuple[Shape, np.dtype]], folder: Path | None = None) -> list[Raster]:
    """Room for arrays of these shapes and types: in memory if they are small, or else in a nameless file."""
    *offsets, size = accumulate((math.prod(shape) * dtype.itemsize for shape, dtype in arrays), initial=0)
    if size <= WHOLE_BYTES:
        return [np.zeros(shape, dtype) for shape, dtype in arrays]
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    return [RawRaster(file, offset, *array) for offset, array in zip(offsets, arrays, strict=True)]
