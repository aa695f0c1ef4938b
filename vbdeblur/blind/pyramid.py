"""An image of any size, seen at any scale, through the crops that say most about its blur."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.threads import thread_map
from vbdeblur.model.clipping import find_limits
from vbdeblur.model.jpeg import LUMA
from vbdeblur.model.missing import fill_missing
from vbdeblur.model.source import Source
from vbdeblur.model.units import Units, thinned

OVERVIEW_PIXELS = 1_500_000  # the most that are held of the whole frame
STRIP_PIXELS = 2_000_000  # read at once
GLARE = 3  # pixels left out around clipped ones
NEARLY_CLIPPED = 0.02  # of the range: compression scatters values below the ceiling
DARK, LAMPS = 0.3, 2e-4  # the median as a share of the range, and the share that is clipped
WILD = 1000  # ranges from the median: a value further off is a fault, and counts as missing
BRIGHTEST = 30  # times white: the network is shown nothing brighter
SHADOW = 0.01  # of white: in darker light, noise rather than the tone curve sets what can be seen


@dataclass(frozen=True)
class Scaling:
    """Between stored values and the network's, which run from 0 at black to 1 at white."""

    black: float
    span: float
    limits: tuple[float, float]  # of what the file can show, once scaled

    @classmethod
    def of(cls, sample: Array, dtype: np.dtype) -> Scaling:
        if dtype == np.uint8 and np.nanmax(sample) > 1:
            return cls(0, 255, (0, 1))
        some = thinned(sample[np.isfinite(sample)]).astype(float)
        low, high = np.quantile(some, [0.001, 0.999]).tolist() if some.size else (0, 1)
        span = 1.1 * (high - low or float(np.ptp(some)) or 1)
        return cls(low - 0.03 * span, span, (-1, BRIGHTEST))

    def scaled(self, stored: Array) -> Array:
        return (
            ((stored.astype(np.result_type(stored, np.float32)) - self.black) / self.span).clip(-1e6, 1e6).astype("f4")
        )

    def stored(self, scaled: Array) -> Array:
        return scaled * self.span + np.float64(self.black) if self.black else scaled * self.span

    def shown(self, scaled: Array) -> Array:
        return scaled.clip(*self.limits)


@dataclass(frozen=True)
class Crop:
    """Grey pixels in float32, with no mean. Over `slope`, their contrast is about 1."""

    values: Array  # finite: where they can't be used, a smooth guess
    usable: Array  # False in missing areas, and on and beside clipped ones
    seen: Array  # False where missing
    clipped: Array
    slope: Array  # of light against the stored values, smoothed; all 1 unless the values are decoded
    place: Array  # its middle, from the frame's, in its own pixels
    shown: Array  # the values as `Scaling` has them, unless they are decoded

    @cached_property
    def weights(self) -> Array:
        """Undoes the slope, and fades out towards what can't be used, since a hard mask would look like detail."""
        if self.usable.all():
            return 1 / self.slope
        return (2 * ndimage.gaussian_filter(self.usable.astype(np.float32), 3) - 1).clip(0) ** 2 / self.slope

    @cached_property
    def information(self) -> float:
        """Edge energy in the direction that has least, on a scale too coarse for noise to count.

        It is 0 if all edges run one way, as they then say nothing of blur along them.
        """
        edges = ndimage.uniform_filter(self.gradients(), (1, 5, 5))[:, ::3, ::3].reshape(2, -1)
        least, most = np.linalg.eigvalsh(edges @ edges.T).tolist()
        return least if least > 1e-3 * most else 0.0

    def gradients(self) -> Array:
        """Weighted differences down and across, stacked. They have one row and one column fewer."""
        corner = self.values[:-1, :-1]
        return np.stack([self.values[1:, :-1] - corner, self.values[:-1, 1:] - corner]) * self.weights[:-1, :-1]


class Pyramid:
    """Holds a small overview, and reads finer crops from the source as they are asked for."""

    def __init__(self, source: Source) -> None:
        self.source, self.shape = source, source.shape
        sides = [min(n, 128) for n in self.shape]
        counts = [min(6, -(-n // 128)) for n in self.shape]
        sample = np.concatenate([source.read(at).values.ravel() for at in spaced(self.shape, sides, counts)])
        sample = sample[np.isfinite(sample)] if np.isfinite(sample).any() else np.zeros(1, sample.dtype)
        least, self.median, most = np.quantile(sample[::3].astype(float), [0.001, 0.5, 0.999]).tolist()
        self.range = most - least or float(sample.max()) - least or 1.0
        self._is_dark = self.median - least < DARK * self.range
        self.ceiling = find_limits(sample, source.dtype)[1] - NEARLY_CLIPPED * self.range
        self.tone = Units(np.zeros(()), 1.0, Units.of([sample], source.dtype, 2, True).white)
        self._scaling = Scaling.of(sample, source.dtype)
        self.step = min(math.ceil(math.sqrt(math.prod(self.shape) / OVERVIEW_PIXELS)), min(self.shape) // 32 or 1)
        height, width = (n // self.step * self.step for n in self.shape)
        rows = self.step * max(1, STRIP_PIXELS // (width * self.step))
        strips = [np.s_[top : min(top + rows, height), 0:width] for top in range(0, height, rows)]
        self._overview = np.concatenate(thread_map(lambda at: self._read(at, self.step), strips), 1)
        self._greys: dict[bool, Array] = {}

    @property
    def is_picture(self) -> bool:
        """Whether it is stored as a camera stores a photograph."""
        return self.source.channels == 3 and self.source.dtype == np.uint8

    @cached_property
    def is_night(self) -> bool:
        """Whether it is mostly dark, with some clipped lights."""
        return self._is_dark and bool(self._overview[-1].mean() > LAMPS)

    def has_detail(self) -> bool:
        """Whether it shows more than white noise and smooth shading, and in more than one direction."""
        crop = self.crop(min(1, 256 / min(self.shape)), 256, False)
        # White noise keeps 1/125 of its gradients' variance in their means over 5×5 pixels.
        gradients = crop.gradients()
        coarse = np.diff(ndimage.uniform_filter(gradients, (1, 5, 5))[:, ::5, ::5], axis=1)
        return bool(crop.information and coarse.var() > 2 * 1.5 * gradients.var() / 125)

    def crop(self, scale: float, side: int, linear: bool) -> Crop:
        """The most informative crop of at most `side` pixels each way, at `scale` times the frame's size."""
        sides = [min(n, side / scale) for n in self.shape]
        return self._crops(scale, [self._best((0, 0), self.shape, sides)], sides, linear)[0]

    def tiles(self, scale: float, side: int, counts: Shape | list[int], linear: bool) -> list[Crop]:
        """One crop for each cell of an even grid, on one scale of contrast. They overlap if the cells are smaller."""
        cell = np.divide(self.shape, counts)
        sides = [min(n, side / scale) for n in self.shape]
        corners = [self._best(cell * index, cell, sides) for index in np.ndindex(*counts)]
        return self._crops(scale, corners, sides, linear)

    def _best(self, corner: Shape | Array, extent: Shape | Array, sides: list[float]) -> Array:
        """The corner of the window with most edges in its weakest direction, within a cell or else around it."""
        sums, ratio = self._edge_sums, np.divide(self._edge_sums.shape[1:], self.shape)
        lines = [
            np.linspace(start, start + length - side, 7) if length > side else np.array([start + (length - side) / 2])
            for start, length, side in zip(corner, extent, sides, strict=True)
        ]
        corners = np.array(list(itertools.product(*lines))).clip(0, np.subtract(self.shape, sides))
        (top, left), (bottom, right) = (
            np.minimum((at * ratio).astype(int), np.subtract(sums.shape[1:], 1)).T for at in (corners, corners + sides)
        )
        down, both, across = sums[:, bottom, right] - sums[:, top, right] - sums[:, bottom, left] + sums[:, top, left]
        return corners[np.argmax(down + across - np.hypot(down - across, 2 * both))].astype(int)

    @cached_property
    def _edge_sums(self) -> Array:
        """Summed-area tables of the structure tensor."""
        shrink = min(1.0, 400 / math.sqrt(self._overview[0].size))
        shape = tuple(max(2, round(n * shrink)) for n in self._overview.shape[1:])
        grey, missing, clipped = (resampled(plane, shape) for plane in self._grey(self._overview, False))
        down, across = np.gradient(ndimage.uniform_filter(grey, 2).astype(float))
        usable = ndimage.maximum_filter(np.maximum(missing, clipped), 5) < 0.3
        return (np.stack([down**2, down * across, across**2]) * usable).cumsum(1).cumsum(2)

    def _read(self, region: Region, step: int) -> Array:
        """The channels, then the shares that are missing and that are clipped, averaged over `step` pixels."""
        block = self.source.read(region).values
        present = (
            (abs(block - self.median) < WILD * self.range).all(0)
            if block.dtype.kind == "f"
            else np.ones(block.shape[1:], bool)
        )
        clipped = np.asarray((block >= self.ceiling).any(0)) & present
        if clipped.any():  # a lone clipped pixel is hot, or noise, rather than a light
            lone = clipped & (ndimage.uniform_filter(clipped.astype(np.float32), 3) < 0.25)
            present, clipped = present & ~lone, clipped & ~lone
        wide = np.result_type(block, np.float32)
        channels = (fill_missing(np.subtract(c, self.median, dtype=wide) / self.range, present) for c in block)
        planes = (plane.astype(np.float32) for plane in itertools.chain(channels, (~present, clipped)))
        return np.stack([np.asarray(Image.fromarray(plane).reduce(step)) for plane in planes])

    def _grey(self, planes: Array, linear: bool) -> Array:
        channels = planes[:-2]
        if linear:
            channels = self.tone.decode(channels * self.range + self.median).astype(np.float32)
        return np.concatenate([luma(channels)[None], planes[-2:]])

    def _shown(self, grey: Array) -> Array:
        return self._scaling.shown(
            grey * (self.range / self._scaling.span) + self._scaling.scaled(np.array(self.median))
        )

    def _crops(self, scale: float, corners: list[Array], sides: list[float], linear: bool) -> list[Crop]:
        shape = tuple(int(side * scale + 1e-6) for side in sides)
        spans = np.divide(shape, scale)
        from_overview = scale * self.step < 1.001
        if from_overview and linear not in self._greys:
            self._greys[linear] = self._grey(self._overview, linear)

        def read(corner: Array) -> tuple[Array, ...]:
            if from_overview:
                planes, start, size = self._greys[linear], corner / self.step, spans / self.step
                start = np.minimum(start, planes.shape[1:] - size).clip(0)
            else:
                region = tuple(
                    slice(at, at + math.ceil(n - 1e-6)) for at, n in zip(corner.tolist(), spans, strict=True)
                )
                planes, start, size = self._grey(self._read(region, 1), linear), np.zeros(2), spans
            end = np.minimum(start + size, planes.shape[1:])
            box = (start[1], start[0], end[1], end[0])
            grey, missing, clipped = (resampled(plane, shape, box) for plane in planes)
            slope: Array = np.ones(shape, np.float32)
            if linear:
                slope = (smooth(grey.clip(0), max(3, min(shape) // 12)) + SHADOW) ** 0.55
            seen = ndimage.uniform_filter(missing, 3) < 0.5 if missing.any() else np.ones(shape, bool)
            glare = _glare(clipped > 0.3, grey)
            return grey, seen & ~glare, seen, glare & (clipped > 0.3), slope

        parts = thread_map(read, corners)
        contrast = max(_contrast(grey, usable, slope) for grey, usable, _, _, slope in parts) or 1.0
        places = [(corner + (spans - self.shape) / 2) * scale for corner in corners]
        return [
            Crop((grey - grey.mean()) / contrast, usable, seen, clipped, slope, place, self._shown(grey))
            for (grey, usable, seen, clipped, slope), place in zip(parts, places, strict=True)
        ]


def luma(channels: Array) -> Array:
    """JPEG's, since its chroma is stored coarsely."""
    return np.tensordot(LUMA.astype(np.float32), channels, 1) if len(channels) == 3 else channels[0]


def spaced(shape: Shape, sides: Shape | list[int], counts: Shape | list[int]) -> list[Region]:
    def along(length: int, side: int, count: int) -> list[slice]:
        return [slice(start, start + side) for start in np.linspace(0, length - side, count).astype(int).tolist()]

    return list(itertools.product(*map(along, shape, sides, counts)))


def resampled(plane: Array, shape: Shape, box: tuple[float, float, float, float] | None = None) -> Array:
    if not plane.any():
        return np.zeros(shape, np.float32)
    return np.asarray(Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BICUBIC, box))


def smooth(values: Array, width: int) -> Array:
    return ndimage.uniform_filter(ndimage.uniform_filter(values, width | 1), width | 1)


def _glare(clipped: Array, grey: Array) -> Array:
    """What clipped lights may have reached. The sensor gives them sharp edges that the kernel never blurred."""
    if not clipped.any():
        return clipped
    glare, steepness = ndimage.maximum_filter(clipped, 2 * GLARE + 1), np.hypot(*np.gradient(grey))
    # Where most of the frame or of its detail lies on white, that is paper, and about as bright as it looks.
    return glare & (max(glare.mean(), glare[steepness >= np.quantile(steepness[::2, ::2], 0.7)].mean()) < 0.5)


def _contrast(grey: Array, usable: Array, slope: Array) -> float:
    """Like the standard deviation of a photograph, but blind to shading across the frame."""
    detail = (grey - ndimage.uniform_filter(grey, min(65, max(grey.shape) // 4) | 1)) / slope
    return 1.5 * float(detail[usable].std()) if usable.any() else 0.0
