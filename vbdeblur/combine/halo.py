"""The halo that the air gives all the shots, from the sky around a planet or the Moon."""

from __future__ import annotations

import numpy as np
from scipy import ndimage, optimize

from vbdeblur.blind.limb import LIMB
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid
from vbdeblur.operators.kernels import trimmed

WIDTHS = (2, 4, 8, 16)  # pixels: the filter is a sum of unsharp masks with these deviations
CORE = 2.5  # pixels past the body's outline, at which the sky starts
ROUNDS = 6
MOON = 0.02  # of the body's light: what stands this far above the sky, such as a ring or a moon, counts less
SHARP = 2.5  # a limb is this many times narrower than its body's radius, which the edge of a glow is not
EVENED = 0.25  # of the sky's variance may be left, or what lay there was no halo


def find_halo(plane: Array) -> Array | None:
    """The air's, as a kernel whose core is a point. None unless the plane shows a body against a dark sky.

    It is what must be taken out to make the sky even (Kundur and Hatzinakos 1998, with a round filter).
    """
    grid = Grid(plane.shape, (1, 1), 6 * WIDTHS[-1])
    spectrum, sky = grid.forward(np.pad(plane, grid.margins, "edge")), np.quantile(plane, 0.02)
    masks = [1 - grid.gaussian(width) for width in WIDTHS]
    soft, *details = (grid.inverse(spectrum, grid.gaussian(0.7) * mask, grid.frame) for mask in (1, *masks))
    level = float(np.median(soft[soft > (sky + np.quantile(soft, 0.995)) / 2]) - sky)
    sharper, amounts = soft, np.zeros(len(WIDTHS))
    for _ in range(ROUNDS):
        body = sharper > sky + LIMB * level
        distance = ndimage.distance_transform_edt(~ndimage.binary_fill_holes(body))
        near = (distance > CORE) & (distance < 3 * WIDTHS[-1])
        if not body.any() or near.sum() < 1000:
            return None
        left = sharper[near] - np.median(sharper[near])
        weights = 1 / np.sqrt(1 + (left.clip(0) / (MOON * level)) ** 2) if amounts.any() else np.ones(len(left))
        columns = (
            np.array([each[near] - np.average(each[near], weights=weights**2) for each in (soft, *details)]) * weights
        )
        amounts, misfit = optimize.nnls(-columns[1:].T, columns[0])
        sharper = soft + np.tensordot(amounts, details, 1)
    limb = (distance > 0) & (distance < 2)
    width = level / np.median(np.hypot(*np.gradient(soft))[limb])
    radius = ndimage.distance_transform_edt(distance == 0).max()
    if SHARP * width > radius or misfit**2 > EVENED * columns[0] @ columns[0]:
        return None
    return trimmed(grid.lags(1 / (1 + np.tensordot(amounts, masks, 1)), (6 * WIDTHS[-1] + 1,) * 2))
