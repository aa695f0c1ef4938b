"""An uncompressed array inside a file, read and written by region.

A memory map would be shorter, but it counts against `ulimit -v`, and a full disk kills its process with SIGBUS.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Iterator
from itertools import product
from typing import IO, Any

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.errors import DeblurError
from vbdeblur.pipeline.parts import shape_of, whole


def bounded(region: Any, shape: Shape) -> Region:
    """`...`, or a slice for each axis, with every start and stop spelt out."""
    if region is ...:
        return whole(shape)
    return tuple(slice(*part.indices(size)[:2]) for part, size in zip(region, shape, strict=True))


class RawRaster:
    """Takes over `file`, which holds the array in row-major order from `offset` on."""

    def __init__(self, file: IO[bytes], offset: int, shape: Shape, dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._file, self._offset, self._lock = file, offset, threading.Lock()
        weakref.finalize(self, file.close)

    def __getitem__(self, region: Any) -> Array:
        region = bounded(region, self.shape)
        values = np.empty(shape_of(region), self.dtype)
        with self._lock:
            for run in self._runs(region, values):
                if self._file.readinto(run) != len(run):  # type: ignore[attr-defined]
                    raise DeblurError("the file is damaged: it ends before its pixels do")
        return values

    def __setitem__(self, region: Any, values: Any) -> None:
        region = bounded(region, self.shape)
        values = np.ascontiguousarray(np.broadcast_to(values, shape_of(region)), self.dtype)
        with self._lock:
            for run in self._runs(region, values):
                self._file.write(run)

    def _runs(self, region: Region, values: Array) -> Iterator[memoryview]:
        """Seek to each stretch of the region that is contiguous in the file, and yield its bytes in `values`."""
        last = max((axis for axis, size in enumerate(self.shape) if values.shape[axis] != size), default=0)
        strides = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(last + 1)]
        starts = product(*(range(part.start, part.stop) for part in region[:last]), [region[last].start])
        rows = values.reshape(math.prod(values.shape[:last]), -1).view(np.uint8)
        for start, row in zip(starts, rows, strict=True):
            self._file.seek(self._offset + sum(index * stride for index, stride in zip(start, strides, strict=True)))
            yield row.data
