"""Choose the parts of an image from which its global parameters are estimated."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from vbdeblur.core.arrays import Shape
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
    counts = [-(-n // side) for n, side in zip(shape, sides, strict=True)]

    def survey(per_axis: list[int]) -> list[tuple[float, float, Block]]:
        starts = (np.linspace(0, n - s, c).astype(int).tolist() for n, s, c in zip(shape, sides, per_axis, strict=True))
        found = []
        for corner in product(*starts):
            block = source.read(tuple(slice(c, c + side) for c, side in zip(corner, sides, strict=True)))
            if present := int(np.count_nonzero(np.isfinite(block.values))) / block.values.size:
                found.append((0.0 if small else _detail(block), present, block))
            if len(found) == CANDIDATES:
                break
        return found

    spread = list(counts)
    while math.prod(spread) > CANDIDATES:
        spread[int(np.argmax(spread))] -= 1
    found = survey(spread) or survey(counts)
    if not found:
        raise DeblurError("every pixel is missing: masked, transparent or not a number")
    fullest = max(present for _, present, _ in found)
    found = sorted((entry for entry in found if entry[1] >= fullest / 2), key=lambda entry: -entry[0])
    found = [entry for entry in found if entry[0] > 0] or found[:1]  # a blank border says nothing of the noise
    wanted = min(len(found), max(1, limit // math.prod(sides)))
    return [found[rank][2] for rank in np.linspace(0, len(found) - 1, wanted).round().astype(int)]


def _detail(block: Block) -> float:
    values = block.values[:, *(slice(None, None, 2),) * len(block.origin)].astype(float)
    with np.errstate(invalid="ignore"):
        steps = np.concatenate([np.diff(values, axis=axis).ravel() for axis in range(1, values.ndim)])
    steps = steps[np.isfinite(steps)] if block.values.dtype.kind == "f" else steps
    return float(steps @ steps)
