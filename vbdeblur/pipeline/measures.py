"""Sums over labelled objects. Neighbours' errors are not independent, so the variance map can't give a sum's."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape, shape_of, whole
from vbdeblur.core.axes import describe_shape
from vbdeblur.errors import UsageError
from vbdeblur.pipeline.draws import Piece
from vbdeblur.pipeline.parts import Layer, Raster, find_layer
from vbdeblur.pipeline.rasters import Picked
from vbdeblur.pipeline.sums import quadratic_forms, zones_of

DRAWS = 200  # so a standard deviation is itself uncertain by 5%
STRIP = 2**22  # pixels of the labels that are read at once
COLUMNS = {"T": "time", "C": "channel", "S": "sample", "Z": "plane"}
Key = tuple[int, ...]  # a place on each axis that is not summed over, then the label


@dataclass
class _Total:
    """Of an object, and of the ring of background round it."""

    pixels: Array = field(default_factory=lambda: np.zeros(2, int))
    sums: Array = field(default_factory=lambda: np.zeros(2))
    covariance: Array = field(default_factory=lambda: np.zeros((2, 2)))
    errors: Array | None = None  # in each draw, of the parts of an object that lies in several tiles

    def deviation(self, weights: Array) -> float:
        """Of that combination of the two sums."""
        drawn = 0.0 if self.errors is None else float(np.mean((weights @ self.errors) ** 2))
        used = weights != 0  # what is unknown of the ring must not spoil the object's own
        return math.sqrt(max(weights[used] @ self.covariance[np.ix_(used, used)] @ weights[used], 0) + drawn)


class Measures:
    """Takes a result piece by piece. Errors come from the posterior's covariance, or else from draws."""

    def __init__(self, labels: Raster, shape: Shape, axes: str, blurred: str, seed: int, scale: int = 1) -> None:
        """`shape` and `axes` are the result's, and `blurred` names the axes that the PSF spans.

        At a `scale`, the labels may be on the input's grid or the result's. Sums and areas are in the input's pixels.
        """
        coarse = tuple(n // scale if name in "YX" else n for name, n in zip(axes, shape, strict=True))
        layer, self.area = find_layer(labels, shape, axes), scale**2
        self.whole_pixels = scale == 1 or layer is None
        if layer is None and (layer := find_layer(labels, coarse, axes)):
            layer = Layer(Picked.enlarged(labels, "".join(axes[axis] for axis in layer.axes), scale), layer.axes)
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
        block = piece.block
        labels = np.broadcast_to(self.labels.read(block), shape_of(block))
        if not labels.any():
            return
        planes, means, core = piece.channels_first(labels), piece.channels_first(piece.mean), piece.inside
        shared = piece.order[-1 - len(core)] not in self.labels.axes if len(planes) > 1 else True
        found = [zones_of(planes[0])] * len(planes) if shared else list(map(zones_of, planes))
        products = piece.covariances()
        drawn = (
            None if products else _summed_draws(piece, [(len(names), zones[core]) for names, zones in found], self.seed)
        )
        for channel, (names, zones) in enumerate(found):
            count, inside = len(names), zones[core].ravel()
            pixels, sums, all_pixels = (
                np.bincount(where, values, 2 * count + 2).reshape(-1, 2)[1:]
                for where, values in ((inside, None), (inside, means[channel].ravel()), (zones.ravel(), None))
            )
            forms = quadratic_forms(zones, core, count, products[channel]) if products else None
            place = [piece.region[axis].start + channel * (labels.shape[axis] > 1) for axis in self.apart]
            for index in np.flatnonzero(pixels.any(1)).tolist():
                total = self.totals[key := (*place, int(names[index]))]
                total.pixels += pixels[index]
                total.sums += sums[index]
                if forms is not None:
                    total.covariance += forms[index]
                elif drawn is not None:
                    errors = drawn[channel][index]
                    if (all_pixels[index] == pixels[index]).all() and pixels[index, 0] == self.sizes[
                        self._in_labels(key)
                    ]:
                        total.covariance += errors @ errors.T / DRAWS
                    else:
                        total.errors = errors.copy() if total.errors is None else total.errors + errors

    def table(self) -> Array:
        """A structured array, with a row for each label at each time and in each channel."""
        whole_numbers = ["label", *self.columns.values()]
        reals, rows = ["sum", "sum_sd", "mean", "mean_sd", "background", "net", "net_sd"], []
        for key in self._rows():
            total = self.totals[key]
            (n, around), deviation = total.pixels.tolist(), total.deviation(np.array([1.0, 0]))
            sums = (value / self.area for value in (n, total.sums[0], deviation))
            net = [math.nan] * 3
            if around:
                weights = np.array([1, -n / around])
                net = [total.sums[1] / around, weights @ total.sums / self.area, total.deviation(weights) / self.area]
            rows.append((key[-1], *(key[i] for i in self.columns), *sums, total.sums[0] / n, deviation / n, *net))
        fields = [*((name, np.int64) for name in whole_numbers), ("pixels", np.int64 if self.whole_pixels else float)]
        return np.array(rows, fields + [(name, float) for name in reals])

    def pixels_left_out(self) -> list[float]:
        """For each row of the table, how many of its object's pixels were in none of the pieces."""
        return [(self.sizes[self._in_labels(key)] - self.totals[key].pixels[0]) / self.area for key in self._rows()]

    def _rows(self) -> list[Key]:
        return sorted(
            (key for key, total in self.totals.items() if total.pixels[0]), key=lambda key: (key[-1], *key[:-1])
        )

    def _in_labels(self, key: Key) -> Key:
        """The labels repeat along the axes that they lack."""
        return (*(at * (axis in self.labels.axes) for at, axis in zip(key, self.apart, strict=False)), key[-1])

    def _count(self, shape: Shape, rows: int) -> Counter[Key]:
        """Each object's pixels. Bad labels are refused here, before anything is restored."""
        sizes: Counter[Key] = Counter()
        for region in _strips(self.labels, shape, rows):
            labels = self.labels.read(region)
            _check(labels)
            for offsets in np.ndindex(*(labels.shape[axis] for axis in self.apart)):
                places = dict(zip(self.apart, offsets, strict=True))
                plane = labels[*(places.get(axis, slice(None)) for axis in range(labels.ndim))]
                names, counts = np.unique(plane[plane != 0].astype(np.int64), return_counts=True)
                place = [region[axis].start + offset for axis, offset in places.items()]
                sizes.update({(*place, name): n for name, n in zip(names.tolist(), counts.tolist(), strict=True)})
        if not sizes:
            raise UsageError("the label image has no objects: every value is 0")
        return sizes


def _summed_draws(piece: Piece, channels: list[tuple[int, Array]], seed: int) -> list[Array]:
    """For each channel, given its number of objects and their zones: each one's two errors, in each draw."""
    sums = [np.empty((count, 2, DRAWS)) for count, _ in channels]
    for draw, errors in enumerate(piece.errors(DRAWS, seed)):
        for own, (count, zones), error in zip(sums, channels, piece.channels_first(errors), strict=True):
            own[..., draw] = np.bincount(zones.ravel(), error.ravel(), 2 * count + 2).reshape(-1, 2)[1:]
    return sums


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
