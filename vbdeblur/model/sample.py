"""Choose the parts of an image from which its global parameters are estimated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice, product

import numpy as np

from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.errors import DeblurError
from vbdeblur.model.source import Block, Source

WHOLE = {2: 600**2, 3: 2**22}  # an image this small is its own sample, by number of axes
SIDE = {2: 192, 3: 96}
CANDIDATES = 64


def choose_sample(source: Source, kernel: Shape) -> list[Block]:
    """Equal crops that span the range from the plainest to the most detailed, so a lone subject is not missed."""
    shape, limit = source.shape, WHOLE[len(source.shape)]
    small = math.prod(shape) <= limit
    sides = shape if small else tuple(min(n, max(SIDE[len(shape)], 2 * k)) for n, k in zip(shape, kernel, strict=True))

    def survey(most: float) -> list[tuple[float, Block]]:
        blocks = map(source.read, _covering(shape, sides, most))
        shares = ((np.count_nonzero(np.isfinite(block.values)) / block.values.size, block) for block in blocks)
        return list(islice((entry for entry in shares if entry[0]), CANDIDATES))

    found = survey(CANDIDATES) or survey(math.inf)
    if not found:
        raise DeblurError("every pixel is missing: masked, transparent or not a number")
    fullest = max(present for present, _ in found)
    blocks = [block for present, block in found if present >= fullest / 2]
    return [blocks[index] for index in spread([block.values for block in blocks], limit // math.prod(sides))]


def spread(crops: Sequence[Array], count: int) -> list[int]:
    """Which of them span the range from the most detailed to the plainest. A blank one says nothing."""
    if len(crops) == 1:
        return [0]
    details = np.array([_detail(crop) for crop in crops])
    ranked = np.argsort(-details, kind="stable")[: max(np.count_nonzero(details), 1)]
    return ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), max(count, 1))).round().astype(int)].tolist()


def spread_crops(planes: Sequence[Array], side: int, count: int) -> list[tuple[int, Region]]:
    """Likewise of the squares that cover those planes: each one's plane, and its place there."""
    places = [(index, region) for index, plane in enumerate(planes) for region in _covering(plane.shape, (side, side))]
    return [places[rank] for rank in spread([planes[index][region][None] for index, region in places], count)]


def _covering(shape: Shape, sides: Shape, most: float = math.inf) -> list[Region]:
    """Boxes of one size, evenly spaced: enough to cover the shape, or else the `most`."""
    sides = tuple(map(min, sides, shape))
    counts = [-(-n // side) for n, side in zip(shape, sides, strict=True)]
    while math.prod(counts) > most:
        counts[int(np.argmax(counts))] -= 1
    lines = zip(shape, sides, counts, strict=True)
    return list(
        product(*([slice(at, at + s) for at in np.linspace(0, n - s, c).astype(int).tolist()] for n, s, c in lines))
    )


def _detail(channels: Array) -> float:
    values = channels[:, *(slice(None, None, 2),) * (channels.ndim - 1)].astype(float)
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.concatenate([np.diff(values, axis=axis).ravel() for axis in range(1, values.ndim)])
    return float(np.sum(abs(steps[np.isfinite(steps)])))
