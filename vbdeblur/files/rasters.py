"""Pixels that stay on disk, and are read and written by region."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, TypeVar

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape, resolved, shape_of, whole
from vbdeblur.files.picture import Deferred, Picture
from vbdeblur.pipeline.parts import Raster

T = TypeVar("T")
PlaneReader = Callable[[tuple[int, ...], slice, slice], Array]  # gives some rows and columns of the plane at an index
WHOLE_BYTES = 2**26  # up to this, holding pixels in memory is quicker
SLAB_VALUES = 2**22


def slabs(shape: Shape) -> Iterator[Region]:
    """Regions of a modest size, each contiguous, that cover an array in order."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= SLAB_VALUES)
    step = SLAB_VALUES // math.prod(shape[axis + 1 :])
    for *outer, start in product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        span = slice(start, min(start + step, shape[axis]))
        yield (*(slice(at, at + 1) for at in outer), span, *whole(shape[axis + 1 :]))


def kept_open(open_in: Callable[[ExitStack], T]) -> Callable[[], T]:
    """A function that opens a reader when it is first called. The reader is closed once the function is let go."""
    stack, lock, once = ExitStack(), threading.Lock(), cache(open_in)

    def opened() -> T:
        with lock:
            return once(stack)

    weakref.finalize(opened, stack.close)
    return opened


def from_planes(shape: Shape, dtype: Any, stacked: int, read: PlaneReader, held: int = WHOLE_BYTES) -> Deferred:
    """The pixels of a reader that gives a plane at a time. `stacked` axes come before the rows.

    Up to so many bytes are `held` in memory.
    """
    planes = _Planes(shape, np.dtype(dtype), stacked, read)
    large = math.prod(shape) * planes.dtype.itemsize > held
    return Deferred(shape, dtype, lambda: planes if large else planes[...], large)


@dataclass(frozen=True)
class _Planes:
    shape: Shape
    dtype: np.dtype
    stacked: int
    read: PlaneReader

    def __getitem__(self, region: Any) -> Array:
        region = resolved(region, self.shape)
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
        return tuple(resolved(region, self.shape)[axis] for axis in self._order)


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
        spans, height = list(resolved(region, self.shape)), self.shape[self.axis]
        spans[self.axis] = slice(height - spans[self.axis].stop, height - spans[self.axis].start)
        return tuple(spans)
