"""Overlapping windows of a frame, within each of which a field is nearly one kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.operators.kernels import trimmed

if TYPE_CHECKING:
    from vbdeblur.operators.field import Field

CHANGE = 0.3  # of the kernel across a window, relative, in the Euclidean norm
FADE = 12  # pixels on each side of the line where two windows meet
HALO = 8  # pixels past the fade, at least


@dataclass(frozen=True)
class Window:
    region: Region
    kernel: Array  # at its middle
    shares: tuple[Array, ...]  # along each axis; over all windows, their products sum to 1

    @property
    def share(self) -> Array:
        return reduce(np.multiply.outer, self.shares)


def change_per_pixel(field: Field) -> list[float]:
    """Of the kernel along each axis, where it is fastest."""
    rates = []
    for axis, nodes in enumerate(field.nodes):
        kernels = np.moveaxis(field.kernels, axis, 0).reshape(len(nodes), -1, math.prod(field.kernel_shape))
        sizes = np.linalg.norm(kernels, axis=2)
        changes = (np.linalg.norm(np.diff(kernels, axis=0), axis=2) / np.maximum(sizes[1:], sizes[:-1])).max(1)
        rates.append(float((changes / np.diff(nodes)).max(initial=0)))
    return rates


def counts(field: Field, smallest: int) -> Shape:
    """How many windows each axis needs, of about `smallest` pixels or more."""
    sides = zip(field.frame_shape, field.kernel_shape, change_per_pixel(field), strict=True)
    return tuple(max(1, min(math.ceil(n * rate / CHANGE), round(n / max(smallest, k)))) for n, k, rate in sides)


def windows(field: Field, smallest: int) -> list[Window]:
    sides = zip(field.frame_shape, counts(field, smallest), strict=True)
    found = []
    for cores in product(*(pairwise(np.linspace(0, n, count + 1).round().astype(int).tolist()) for n, count in sides)):
        kernel = trimmed(field.kernel_at([(start + stop - 1) / 2 for start, stop in cores]))
        spans = [_span(*core, n, k) for core, n, k in zip(cores, field.frame_shape, kernel.shape, strict=True)]
        region, shares = zip(*spans, strict=True)
        found.append(Window(region, kernel, shares))
    return found


def blend(shape: Shape, parts: Sequence[Window], values: Iterable[Array]) -> Array:
    """One frame from each window's values."""
    total = np.zeros(shape, np.float32)
    for window, part in zip(parts, values, strict=True):
        total[window.region] += window.share * part
    return total


def _span(start: int, stop: int, size: int, kernel: int) -> tuple[slice, Array]:
    margin = FADE + max(HALO, kernel // 2)
    span = slice(max(0, start - margin), min(size, stop + margin))

    def past(cut: int) -> Array:
        places = np.arange(span.start, span.stop, dtype=np.float32) + 0.5 - cut
        return np.sin(np.pi / 4 * (1 + (places / FADE).clip(-1, 1))) ** 2 if 0 < cut < size else places > 0

    return span, past(start).astype(np.float32) - past(stop)
