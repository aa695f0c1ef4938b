"""Arrays in temporary files, so that memory does not grow with the number of shots."""

from __future__ import annotations

import math
import mmap
import tempfile
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vbdeblur.core.arrays import Array, Shape
from vbdeblur.pipeline.parts import Raster

SMALL = 2**22  # bytes that are not worth a file


class Scratch:
    """The file is mapped only while it is being sliced, so its pages never count as the process's memory."""

    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        # Written out, since a full disk under a sparse mapping would kill the process instead of raising an error.
        self._file.writelines(bytes(SMALL) for _ in range(-(-math.prod(shape) * dtype.itemsize // SMALL)))
        self._file.flush()

    def __getitem__(self, region: Any) -> Array:
        return self._mapped()[region].copy()

    def __setitem__(self, region: Any, values: Any) -> None:
        self._mapped()[region] = values

    def _mapped(self) -> Array:
        return np.ndarray(self.shape, self.dtype, mmap.mmap(self._file.fileno(), 0))


def scratch(shape: Shape, dtype: DTypeLike) -> Raster:
    dtype = np.dtype(dtype)
    return np.zeros(shape, dtype) if math.prod(shape) * dtype.itemsize <= SMALL else Scratch(shape, dtype)


def spool(pixels: Raster) -> Raster:
    """A copy that is read by region, of pixels that have to be decoded whole."""
    copy = scratch(pixels.shape, pixels.dtype)
    copy[...] = pixels[...]
    return copy
