"""Restore a blurred subject within a sharp frame.

At a subject's edge, a pixel mixes its smeared light with a background that was never blurred, so the solver gets only
the pixels further in. Its result then counts as far as those saw each point of the scene, and the input makes up the
rest. Every mask here is read a region at a time, so a subject may be as large as the image.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage, signal

from vbdeblur.blind import kernels
from vbdeblur.core.arrays import Array, Region, Shape, relative, resolved, shape_of, whole
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.optics.psf import PSF
from vbdeblur.pipeline.parts import Image, Part
from vbdeblur.pipeline.plan import Restored
from vbdeblur.pipeline.tiles import cut

RIM = 0.5  # of the blur's extent: so far inside a subject's outline, its light is mixed with the background's
SEEN = (0.35, 0.8)  # of a point's light: where the result starts to count, and where it counts in full
FEATHER = 4  # pixels that the softening of those shares reaches


@dataclass(frozen=True)
class LazyMask:
    """A `Raster` of one plane, that is worked out for each region that is read."""

    shape: Shape
    read: Callable[[Region], Array]
    dtype: np.dtype = np.dtype(bool)  # noqa: RUF009

    def __getitem__(self, region: Region) -> Array:
        return self.read(resolved(region, self.shape))

    def __setitem__(self, region: Region, values: Array) -> None:
        raise TypeError("a subject's mask can only be read")

    def grown(self, region: Region, margin: int) -> Array:
        """With a margin all round. The frame's own edge is no edge of the subject, so past it the mask goes on."""
        wanted = tuple(slice(span.start - margin, span.stop + margin) for span in region)
        there = tuple(slice(max(span.start, 0), min(span.stop, n)) for span, n in zip(wanted, self.shape, strict=True))
        pads = [(a.start - b.start, b.stop - a.stop) for a, b in zip(there, wanted, strict=True)]
        return np.pad(self.read(there), pads, "edge")

    def box(self) -> Region | None:
        """The rows and columns that hold it."""
        rows, columns = (np.zeros(n, bool) for n in self.shape)
        for tile in cut(whole(self.shape), self.shape, (0, 0)):
            inside = self.read(tile.core)
            rows[tile.core[0]] |= inside.any(1)
            columns[tile.core[1]] |= inside.any(0)
        places = np.flatnonzero(rows), np.flatnonzero(columns)
        return tuple(slice(int(at[0]), int(at[-1]) + 1) for at in places) if rows.any() else None


def in_box(box: Region, region: Region) -> Array:
    inside = np.zeros(shape_of(region), bool)
    inside[*(slice(max(span.start, 0), max(span.stop, 0)) for span in relative(box, region))] = True
    return inside


def outline_of(image: Image) -> tuple[LazyMask, Region]:
    """Where the subject is in any plane, and the rows and columns that hold it."""
    mask = LazyMask((image.size("Y"), image.size("X")), partial(_in_any_plane, image))
    if (box := mask.box()) is None:
        raise DeblurError("the subject's mask is empty: it must be non-zero on the subject")
    return mask, box


def _in_any_plane(image: Image, region: Region) -> Array:
    layer, spans = image.layer("subject"), dict(zip("YX", region, strict=True))
    assert layer
    values = np.nan_to_num(layer.read(tuple(map(spans.get, image.axes, whole(image.shape))))) != 0
    return np.asarray(values.any(tuple(axis for axis, name in enumerate(image.axes) if name not in "YX")))


def _eroded(mask: LazyMask, rim: int, region: Region) -> Array:
    return ndimage.minimum_filter(mask.grown(region, rim), 2 * rim + 1)[rim:-rim, rim:-rim]


@dataclass(frozen=True)
class Subject:
    image: Image  # in which all but the `trusted` pixels are missing
    inside: LazyMask
    trusted: LazyMask
    kernel: Array

    @classmethod
    def of(cls, image: Image, psf: PSF) -> Subject:
        if psf.ndim != 2:
            raise UsageError("a subject is a part of a plane, so it needs a 2-D PSF")
        inside = outline_of(image)[0]
        kernel = psf.operator(inside.shape).kernel
        trusted = LazyMask(inside.shape, partial(_eroded, inside, max(3, round(RIM * kernels.extent(kernel)))))
        if trusted.box() is None:
            raise DeblurError("the subject is too small for this PSF")
        return cls(replace(image, subject=trusted), inside, trusted, kernel)

    def misses(self, region: Region) -> bool:
        return not self.inside[region].any()

    def blend(self, part: Part, region: Region, result: Restored, noise: Array | float) -> Restored:
        """Beside the subject a pixel is the input's own, and as uncertain as its `noise` makes it."""
        own = part.from_image(part.image.pixels[part.locate(region)]).astype(float)
        share = self._shares(region)
        mean = np.where(np.isfinite(own) | (share == 0), own, result.mean)
        change = np.where(share > 0, result.mean - mean, 0)
        variance = result.variance
        if variance is not None:
            variance = share * np.where(share > 0, variance, 0) + (1 - share) * (noise**2 + share * change**2)
        flags = {name: flag & (share == 1) for name, flag in result.flags.items()}
        return replace(result, mean=mean + share * change, variance=variance, flags=flags)

    def _shares(self, region: Region) -> Array:
        """Of the solver's result, in each pixel."""
        margin = max(self.kernel.shape) // 2 + FEATHER
        around = self.trusted.grown(region, margin).astype(np.float32)
        seen = signal.fftconvolve(around, self.kernel[::-1, ::-1].astype(np.float32), "same")
        shares = ndimage.gaussian_filter(np.interp(seen, SEEN, (0, 1)), 1).round(4)
        return shares[margin:-margin, margin:-margin] * self.inside[region]
