"""Arrays that need not be in memory: in a file, or picked from another as they are read."""

from __future__ import annotations

import math
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from vbdeblur.core.arrays import Array, Region, Shape, resolved, shape_of
from vbdeblur.errors import DeblurError
from vbdeblur.pipeline.parts import Raster

SMALL = 2**24  # bytes that are not worth a file


class RawRaster:
    """Takes over `file`, which holds the array in row-major order from `offset` on.

    A memory map would be shorter, but it counts against `ulimit -v`, and a full disk kills its process with SIGBUS.
    """

    def __init__(self, file: IO[bytes], offset: int, shape: Shape, dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._file, self._offset, self._lock = file, offset, threading.Lock()
        weakref.finalize(self, file.close)

    def __getitem__(self, region: Any) -> Array:
        region = resolved(region, self.shape)
        values = np.empty(shape_of(region), self.dtype)
        with self._lock:
            for run in self._runs(region, values):
                if self._file.readinto(run) != len(run):  # type: ignore[attr-defined]
                    raise DeblurError("the file is damaged: it ends before its pixels do")
        return values

    def __setitem__(self, region: Any, values: Any) -> None:
        region = resolved(region, self.shape)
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


def scratch(shape: Shape, dtype: DTypeLike, folder: Path | None = None) -> Raster:
    """Room for an array of zeros: in memory if it is small, or else in a nameless file."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= SMALL:
        return np.zeros(shape, dtype)
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    file.truncate(size)
    return RawRaster(file, 0, shape, dtype)


@dataclass(frozen=True, eq=False)
class Picked:
    """Along some axes of `stored`, only these indices, which may repeat but never go back."""

    stored: Raster
    indices: dict[int, Array]

    @classmethod
    def enlarged(cls, stored: Raster, axes: str, scale: int) -> Picked:
        """Each row and column, `scale` times."""
        return cls(stored, {axis: np.arange(scale * stored.shape[axis]) // scale for axis in map(axes.index, "YX")})

    @property
    def shape(self) -> Shape:
        return tuple(len(self.indices.get(axis, range(n))) for axis, n in enumerate(self.stored.shape))

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype

    def __getitem__(self, region: Any) -> Array:
        spans = list(resolved(region, self.shape))
        wanted = {axis: indices[spans[axis]] for axis, indices in self.indices.items()}
        for axis, indices in wanted.items():
            spans[axis] = slice(int(indices[0]), int(indices[-1]) + 1)
        values = self.stored[tuple(spans)]
        for axis, indices in wanted.items():
            values = values.take(indices - indices[0], axis)
        return values

    def __setitem__(self, region: Any, values: Any) -> None:
        raise TypeError("an input is never written")
