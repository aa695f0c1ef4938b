"""Sums over labelled objects. Their errors come from draws, since neighbouring pixels' errors are not independent."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.axes import describe_shape
from vbdeblur.errors import UsageError
from vbdeblur.pipeline.draws import Piece
from vbdeblur.pipeline.parts import Layer, Raster, find_layer, shape_of, whole

DRAWS = 200  # so a standard deviation is itself uncertain by 5%
STRIP = 2**22  # pixels of the labels that are read at once
COLUMNS = {"T": "time", "C": "channel", "S": "sample", "Z": "plane"}
Key = tuple[int, ...]  # a place on each axis that is not summed over, then the label


@dataclass
class _Total:
    pixels: int = 0
    sum: float = 0.0
    variance: float = 0.0
    errors: Array | float = 0.0  # in each draw, of the parts of an object that lies in several tiles


@dataclass(frozen=True)
class _EnlargedLayer(Layer):
    """Read on a grid that is finer along each of the image's axes by those `factors`."""

    factors: Shape

    def read(self, region: Region) -> Array:
        lines = [np.arange(span.start, span.stop) // by for span, by in zip(region, self.factors, strict=True)]
        values = super().read(tuple(slice(int(line[0]), int(line[-1]) + 1) for line in lines))
        for axis in self.axes:
            values = values.take(lines[axis] - lines[axis][0], axis)
        return values


class Measures:
    """Takes a result piece by piece. Only objects that cross a tile's edge keep a number for each draw."""

    def __init__(self, labels: Raster, shape: Shape, axes: str, blurred: str, seed: int, scale: int = 1) -> None:
        """`shape` and `axes` are the result's, and `blurred` names the axes that the PSF spans.

        At a `scale`, the labels may be on the input's grid or the result's. Sums and areas are in the input's pixels.
        """
        coarse = tuple(n // scale if name in "YX" else n for name, n in zip(axes, shape, strict=True))
        layer, self.area = find_layer(labels, shape, axes), scale**2
        self.whole_pixels = scale == 1 or layer is None
        if layer is None and (layer := find_layer(labels, coarse, axes)):
            layer = _EnlargedLayer(layer.values, layer.axes, tuple(scale if name in "YX" else 1 for name in axes))
        if layer is None or not set(blurred) <= {axes[axis] for axis in layer.axes}:
            unit = "plane" if len(blurred) == 2 else "volume"
            raise UsageError(
                f"the label image is {describe_shape(labels.shape)}, which fits neither the image "
                f"({describe_shape(coarse)}) nor one {unit} of it"
            )
        self.labels, self.seed = layer, seed
        self.summed = [axis for axis in layer.axes if axes[axis] in blurred + "Z"]
        self.apart = [axis for axis in range(len(axes)) if axis not in self.summed]
        names = COLUMNS | ({} if "C" in axes and shape[axes.index("C")] > 1 else {"S": "channel"})
        self.columns = {
            place: names.get(axes[axis], f"index_{axes[axis].lower()}")
            for place, axis in enumerate(self.apart)
            if shape[axis] > 1
        }
        self.sizes = self._count(shape, axes.index("Y"))
        self.totals: dict[Key, _Total] = defaultdict(_Total)

    def add(self, piece: Piece) -> None:
        labels = np.broadcast_to(self.labels.read(piece.region), piece.mean.shape)
        chosen = labels != 0
        if not chosen.any():
            return
        keys, members = self._objects(labels, piece.region)
        pixels, sums = np.bincount(members), np.bincount(members, piece.mean[chosen])
        partial = pixels < [self.sizes[self._in_labels(key)] for key in keys]
        squares, errors = np.zeros(len(keys)), np.empty((np.count_nonzero(partial), DRAWS))
        for draw, error in enumerate(piece.errors(DRAWS, self.seed)):
            summed = np.bincount(members, error[chosen])
            squares += summed**2
            errors[:, draw] = summed[partial]
        rows = iter(errors)
        for index, key in enumerate(keys):
            total = self.totals[key]
            total.pixels += int(pixels[index])
            total.sum += sums[index]
            if partial[index]:
                total.errors = total.errors + next(rows)
            else:
                total.variance = squares[index] / DRAWS

    def table(self) -> Array:
        """A structured array, with a row for each label at each time and in each channel."""
        whole_numbers, reals = ["label", *self.columns.values()], ["sum", "sum_sd", "mean", "mean_sd"]
        rows = []
        for key in self._rows():
            total = self.totals[key]
            deviation, n = math.sqrt(total.variance + np.mean(np.square(total.errors))), total.pixels
            sums = (value / self.area for value in (n, total.sum, deviation))
            rows.append((key[-1], *(key[i] for i in self.columns), *sums, total.sum / n, deviation / n))
        fields = [*((name, np.int64) for name in whole_numbers), ("pixels", np.int64 if self.whole_pixels else float)]
        return np.array(rows, fields + [(name, float) for name in reals])

    def pixels_left_out(self) -> list[int]:
        """For each row of the table, how many of its object's pixels were in none of the pieces."""
        return [self.sizes[self._in_labels(key)] - self.totals[key].pixels for key in self._rows()]

    def _rows(self) -> list[Key]:
        return sorted(self.totals, key=lambda key: (key[-1], *key[:-1]))

    def _objects(self, labels: Array, region: Region) -> tuple[list[Key], Array]:
        """The objects in a region, and which of them each labelled pixel is in."""
        chosen, counts = labels != 0, [labels.shape[axis] for axis in self.apart]
        names, members = np.unique(labels[chosen], return_inverse=True)
        places = np.indices(labels.shape, sparse=True)
        indices = [np.broadcast_to(places[axis], labels.shape)[chosen] for axis in self.apart]
        cells, members = np.unique(
            np.ravel_multi_index([*indices, members], [*counts, len(names)]), return_inverse=True
        )
        *found, which = np.unravel_index(cells, [*counts, len(names)])
        columns = [index + region[axis].start for axis, index in zip(self.apart, found, strict=True)]
        return list(zip(*(c.tolist() for c in (*columns, names[which].astype(np.int64))), strict=True)), members

    def _in_labels(self, key: Key) -> Key:
        """The labels repeat along the axes that they lack."""
        return (*(at * (axis in self.labels.axes) for at, axis in zip(key, self.apart, strict=False)), key[-1])

    def _count(self, shape: Shape, rows: int) -> Counter[Key]:
        """Each object's pixels. Bad labels are refused here, before anything is restored."""
        sizes: Counter[Key] = Counter()
        for region in _strips(self.labels, shape, rows):
            labels = self.labels.read(region)
            _check(labels)
            if labels.any():
                keys, members = self._objects(labels, region)
                sizes.update(dict(zip(keys, np.bincount(members).tolist(), strict=True)))
        if not sizes:
            raise UsageError("the label image has no objects: every value is 0")
        return sizes


def _strips(layer: Layer, shape: Shape, rows: int) -> Iterator[Region]:
    """Regions of the image that cover the layer once."""
    extent = whole(tuple(n if axis in layer.axes else 1 for axis, n in enumerate(shape)))
    height = max(1, STRIP // math.prod(shape_of(extent)[rows + 1 :]))
    steps = [1] * rows + [height]
    before = [
        [slice(at, min(at + step, span.stop)) for at in range(0, span.stop, step)]
        for span, step in zip(extent, steps, strict=False)
    ]
    return ((*spans, *extent[rows + 1 :]) for spans in product(*before))


def _check(labels: Array) -> None:
    if labels.dtype.kind not in "buif":
        raise UsageError(f"the label image must hold whole numbers, not {labels.dtype}")
    bad = (labels < 0) | (labels.astype(float) >= 2.0**63)
    if labels.dtype.kind == "f":
        bad |= labels != np.round(labels)
    if bad.any():
        kind = "fractions" if 0 < (value := labels[bad][0]) < 2.0**63 else "values"
        raise UsageError(f"the label image has {kind} such as {value:g}: labels are whole numbers, and 0 is no object")
