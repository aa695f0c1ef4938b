"""Cut a large plane or volume into overlapping tiles. The cut depends on the shapes alone, never on the machine."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise, product

from vbdeblur.core.arrays import Region, Shape, shape_of
from vbdeblur.pipeline.plan import ALIGNMENT

BLOCK_PIXELS = {2: 1200**2, 3: 2**23}  # the most in a tile with its halo, by number of axes, unless the halo is wide
BYTES_PER_PIXEL = 200  # what a solve needs, per channel


@dataclass(frozen=True)
class Tile:
    core: Region  # the pixels that are kept
    block: Region  # the pixels that are solved


def cut(region: Region, shape: Shape, halo: Shape, scale: float = 1) -> list[Tile]:
    """Tiles of even size whose cores cover `region` of an image with this shape, to be solved at that `scale`."""
    counts = _counts(shape_of(region), shape, halo, BLOCK_PIXELS[len(shape)] / scale**2)
    spans = [_spans(*axis) for axis in zip(region, counts, shape, halo, strict=True)]
    return [Tile(*zip(*axes, strict=True)) for axes in product(*spans)]


def memory_needed(shape: Shape, channels: int) -> int:
    return BYTES_PER_PIXEL * channels * math.prod(shape)


def _counts(sizes: Shape, shape: Shape, halo: Shape, most: float) -> list[int]:
    """Divide whichever axis loses least to overlap, until a block is small enough or would be mostly halo."""
    counts, axes = [1] * len(sizes), range(len(sizes))

    def block_side(axis: int) -> float:
        halos = 1 if counts[axis] == 2 and sizes[axis] == shape[axis] else 2
        return min(shape[axis], sizes[axis] / counts[axis] + halos * halo[axis])

    while math.prod(map(block_side, axes)) > most:
        axis = max(axes, key=lambda a: sizes[a] / (counts[a] + 1) / max(halo[a], ALIGNMENT))
        if sizes[axis] / (counts[axis] + 1) < 2 * max(halo[axis], ALIGNMENT):
            break
        counts[axis] += 1
    return counts


def _spans(span: slice, count: int, size: int, halo: int) -> list[tuple[slice, slice]]:
    inner = [_align(span.start + (span.stop - span.start) * index // count) for index in range(1, count)]
    return [
        (slice(start, stop), slice(max(0, _align(start - halo)), min(size, stop + halo)))
        for start, stop in pairwise([span.start, *inner, span.stop])
    ]


def _align(position: int) -> int:
    return position - position % ALIGNMENT
