"""Pixels that can be read a region at a time, wherever they are stored."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape


@dataclass(frozen=True)
class Block:
    """A region's pixels, channels first, in the input's units."""

    values: Array  # any real type; values that are not finite are missing
    origin: Shape  # where the region starts in the image
    noise: Array | None = None  # the user's standard deviations, shaped like `values`
    _found: dict[Hashable, Array] = field(default_factory=dict, init=False)

    def searched(self, key: Hashable, search: Callable[[], Array]) -> Array:
        """What `search` finds, once: a block of the sample is asked while planning, and again when it is observed."""
        if key not in self._found:
            self._found[key] = search()
        return self._found[key]

    @property
    def region(self) -> Region:
        """Where it is in the image."""
        return tuple(slice(start, start + n) for start, n in zip(self.origin, self.values.shape[1:], strict=True))


class Source(Protocol):
    """One grey plane or volume, or an RGB image: what is restored with one set of parameters."""

    @property
    def shape(self) -> Shape:
        """The spatial axes."""

    @property
    def channels(self) -> int:
        """1, or 3 for red, green and blue under one PSF."""

    @property
    def dtype(self) -> np.dtype:
        """The type that the pixels were stored in, which says how they were rounded and clipped."""

    def read(self, region: Region) -> Block: ...


@dataclass(frozen=True, eq=False)
class Altered:
    """A source that is like another, but for what a subclass overrides."""

    source: Source

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def channels(self) -> int:
        return self.source.channels

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def read(self, region: Region) -> Block:
        return self.source.read(region)


@dataclass(frozen=True)
class ArraySource:
    """A source in memory, channels first."""

    values: Array
    noise: Array | None = None
    stored: np.dtype | None = None  # if not the values' own: missing pixels turn integers into floats

    @classmethod
    def of(cls, source: Source, region: Region) -> ArraySource:
        """A region's pixels, to stand alone or to be sent to another machine."""
        block = source.read(region)
        return cls(block.values, block.noise, source.dtype)

    @property
    def shape(self) -> Shape:
        return self.values.shape[1:]

    @property
    def channels(self) -> int:
        return len(self.values)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype if self.stored is None else self.stored

    def read(self, region: Region) -> Block:
        noise = None if self.noise is None else self.noise[:, *region]
        return Block(self.values[:, *region], tuple(part.start or 0 for part in region), noise)
