"""A first, rough match of two thumbnails, by trying every shift at each of some angles."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from vbdeblur.combine.sketch import Sketch, gaussian
from vbdeblur.combine.warp import Warp, middle, rigid, transform
from vbdeblur.core.arrays import Array
from vbdeblur.linalg.grid import Grid, power

SMALL_ANGLES = np.radians([0, 2, -2, 4, -4]).tolist()
EVERY_ANGLE = np.radians(np.arange(0, 360, 1.5)).tolist()
APART = 8  # pixels between two matches that count as different
AHEAD = 1.45
LEAST_OVERLAP = 0.15  # of the smaller frame: a smaller one matches by chance too easily


def search(first: Sketch, other: Sketch, angles: Iterable[float]) -> tuple[Warp, bool]:
    """The rigid motion under which the detail is best correlated, and whether it is far ahead of any other."""
    side = int(math.hypot(*other.shape)) + 1
    grid = Grid(first.shape, (side, side))
    wanted, area = (grid.forward(_placed(plane, grid)).conj() for plane in (_detail(first), first.present))
    moving = _detail(other) + 1j * other.present.astype(np.float32)
    points, centre = np.indices((side, side)), middle((side, side))
    least = LEAST_OVERLAP * min(first.present.sum(), other.present.sum())
    peaks = []
    for angle in angles:
        turn = rigid(angle, centre, middle(other.shape))
        turned = ndimage.map_coordinates(moving, transform(turn, points), order=1)
        overlap = grid.filter(_placed(turned.imag, grid), area)
        score = grid.filter(_placed(turned.real, grid), wanted) / np.sqrt(overlap.clip(least + 1)) * (overlap > least)
        for _ in range(2):
            peak = np.array(np.unravel_index(score.argmax(), score.shape))
            peaks.append((float(score.max()), turn @ rigid(target=np.where(peak < side, peak, peak - grid.shape))))
            score[
                np.ix_(*(np.arange(at - APART, at + APART + 1) % n for at, n in zip(peak, grid.shape, strict=True)))
            ] = 0
    best, matrix = max(peaks, key=lambda found: found[0])
    corners = np.array([(0, 0), first.shape]).T
    rivals = (
        height for height, m in peaks if abs(transform(m, corners) - transform(matrix, corners)).max() > 2 * APART
    )
    enlarge = rigid(target=(first.factor - 1) / 2) @ np.diag([first.factor, first.factor, 1])
    return Warp(enlarge @ matrix @ np.linalg.inv(enlarge)), best > AHEAD * max(rivals, default=np.inf)


def _detail(sketch: Sketch) -> Array:
    """Band-passed, and of even contrast: the motion of the larger area wins, not that of the brightest thing."""
    grid = Grid(sketch.shape, (1, 1), sketch.spare)
    band, transfer = gaussian(grid, 1) - gaussian(grid, 4), sketch.transfer(grid)
    unshaken = band * transfer.conj() / (abs(transfer) + 0.05)  # or the ends of two trails would be matched
    detail = grid.embed(grid.filter(grid.extend(sketch.values[0]), unshaken)[grid.frame] * sketch.present)
    energy = grid.filter(detail**2, gaussian(grid, 3)).clip(0)
    floor = 10 * float(sketch.noise[0]) * grid.mean(band**2) + 1e-5 * float(energy.max())
    spectrum = grid.forward(detail / np.sqrt(energy + floor))
    # A straight line matches any parallel one. Its power is in few frequencies, so these are held down.
    usual = band**2 * (grid.mean(power(spectrum)) / grid.mean(band**2)) + 1e-12
    return grid.inverse(spectrum, 1 / np.sqrt(1 + power(spectrum) / usual / 2))[grid.frame] * sketch.present


def _placed(plane: Array, grid: Grid) -> Array:
    return np.pad(plane.astype(np.float32), [(0, n - m) for n, m in zip(grid.shape, plane.shape, strict=True)])
