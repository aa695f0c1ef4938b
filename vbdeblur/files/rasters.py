"""Pixels that stay on disk, and are read and written by region."""

from __future__ import annotations

import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, product
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.errors import DeblurError
from vbdeblur.files.picture import Deferred, Picture
from vbdeblur.pipeline.parts import Raster, shape_of, whole

T = TypeVar("T")
PlaneReader = Callable[[tuple[int, ...], slice, slice], Array]  # gives some rows and columns of the plane at an index
WHOLE_BYTES = 2**26  # up to this, holding pixels in memory is quicker
SLAB_VALUES = 2**22


def bounded(region: Any, shape: Shape) -> Region:
    """`...`, or a slice for each axis, with every start and stop spelt out."""
    if region is ...:
        return whole(shape)
    return tuple(slice(*part.indices(size)[:2]) for part, size in zip(region, shape, strict=True))


class RawRaster:
    """Takes over `file`, which holds the array in row-major order from `offset` on.

    A memory map would be shorter, but it counts against `ulimit -v`, and a full disk kills its process with SIGBUS.
    """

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


def kept_open(open_in: Callable[[ExitStack], T]) -> Callable[[], T]:
    """A function that opens a reader when it is first called. The reader is closed once the function is let go."""
    stack, lock, once = ExitStack(), threading.Lock(), cache(open_in)

    def opened() -> T:
        with lock:
            return once(stack)

    weakref.finalize(opened, stack.close)
    return opened


def from_planes(shape: Shape, dtype: Any, stacked: int, read: PlaneReader) -> Deferred:
    """The pixels of a reader that gives a plane at a time. `stacked` axes come before the rows."""
    planes = _Planes(shape, np.dtype(dtype), stacked, read)
    large = math.prod(shape) * planes.dtype.itemsize > WHOLE_BYTES
    return Deferred(shape, dtype, lambda: planes if large else planes[...], large)


@dataclass(frozen=True)
class _Planes:
    shape: Shape
    dtype: np.dtype
    stacked: int
    read: PlaneReader

    def __getitem__(self, region: Any) -> Array:
        region = bounded(region, self.shape)
        stack, (rows, columns, *samples) = region[: self.stacked], region[self.stacked :]
        values = np.empty(shape_of(region), self.dtype)
        for place in np.ndindex(*shape_of(stack)):
            index = tuple(span.start + at for span, at in zip(stack, place, strict=True))
            values[place] = self.read(index, rows, columns)[:, :, *samples]
        return values

    def __setitem__(self, region: Any, values: Any) -> None:
        raise TypeError("an input is never written")


class Reordered:
    """Pixels that are stored with their axes in `order`."""

    def __init__(self, stored: Raster, order: Sequence[int]) -> None:
        self._stored, self._order, self._back = stored, order, np.argsort(order)
        self.shape, self.dtype = tuple(stored.shape[axis] for axis in self._back), stored.dtype

    def __getitem__(self, region: Any) -> Array:
        return self._stored[self._place(region)].transpose(self._back)

    def __setitem__(self, region: Any, values: Any) -> None:
        self._stored[self._place(region)] = values.transpose(self._order)

    def _place(self, region: Any) -> Region:
        return tuple(bounded(region, self.shape)[axis] for axis in self._order)


def reordered(picture: Picture, axes: str) -> Picture:
    """The same image, with its axes in this order."""
    if axes == picture.axes:
        return picture
    pixels = Reordered(picture.pixels, [axes.index(axis) for axis in picture.axes])
    by_region = getattr(picture.pixels, "by_region", False)
    deferred = Deferred(pixels.shape, pixels.dtype, lambda: pixels if by_region else pixels[...], by_region)
    return replace(picture, pixels=deferred, axes=axes)


@dataclass(frozen=True)
class TurnedOver:
    """Pixels whose rows are stored in the opposite order."""

    stored: Raster
    axis: int

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    @property
    def dtype(self) -> np.dtype:
        return self.stored.dtype

    def __getitem__(self, region: Any) -> Array:
        return np.flip(self.stored[self._mirrored(region)], self.axis)

    def __setitem__(self, region: Any, values: Any) -> None:
        self.stored[self._mirrored(region)] = np.flip(values, self.axis)

    def _mirrored(self, region: Any) -> tuple[slice, ...]:
        spans, height = list(bounded(region, self.shape)), self.shape[self.axis]
        spans[self.axis] = slice(height - spans[self.axis].stop, height - spans[self.axis].start)
        return tuple(spans)
