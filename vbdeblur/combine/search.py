"""A first, rough match of two thumbnails, by trying every shift under each of some turns or zooms."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from vbdeblur.combine.thumbnail import Thumbnail
from vbdeblur.combine.warp import Warp, affine, middle, rotation, transform, translation
from vbdeblur.core.arrays import Array, Shape, whole
from vbdeblur.linalg.grid import Grid, power

UNTURNED = [np.eye(2)]
SMALL_TURNS = [rotation(angle) for angle in np.radians([0, 2, -2, 4, -4])]
EVERY_TURN = [rotation(angle) for angle in np.radians(np.arange(0, 360, 1.5))]
APART = 8  # pixels between two matches that count as different
AHEAD = 1.45  # of the next best match, for the best to be beyond doubt
LEAST_OVERLAP = 0.15  # of the smaller frame: a smaller one matches by chance too easily


class Search:
    """Keeps what it works out about the `first` thumbnail."""

    def __init__(self, first: Thumbnail) -> None:
        self.first, self._detail = first, _detail(first)
        self._known: dict[Shape, tuple[Grid, Array, Array]] = {}

    def best(self, other: Thumbnail, maps: Iterable[Array]) -> tuple[Warp, bool]:
        """The motion under which the detail is best correlated, and whether it is far ahead of any other."""
        planes, peaks = (_detail(other), other.present.astype(np.float32)), []
        least = LEAST_OVERLAP * min(self.first.present.sum(), other.present.sum())
        for linear in maps:
            turn, (detail, present) = np.eye(3), planes
            if not np.array_equal(linear, np.eye(2)):
                side = int(math.hypot(*other.shape) / np.linalg.det(linear) ** 0.5) + 1
                turn = affine(linear, middle((side, side)), middle(other.shape))
                points = transform(turn, np.indices((side, side)))
                turned = ndimage.map_coordinates(detail + 1j * present, points, order=1)
                detail, present = turned.real, turned.imag
            grid, wanted, area = self._on_grid(detail.shape)
            score, overlap = (
                grid.inverse(grid.forward(a, whole(a.shape)), b) for a, b in ((detail, wanted), (present, area))
            )
            score *= (overlap > least) / np.sqrt(overlap.clip(least + 1))
            for _ in range(2):
                peak = np.array(np.unravel_index(score.argmax(), score.shape))
                peaks.append(
                    (float(score.max()), turn @ translation(np.where(peak < detail.shape, peak, peak - grid.shape)))
                )
                score[
                    np.ix_(*(np.arange(at - APART, at + APART + 1) % n for at, n in zip(peak, grid.shape, strict=True)))
                ] = 0
        height, matrix = max(peaks, key=lambda found: found[0])
        corners = np.array([(0, 0), self.first.shape]).T
        rivals = (own for own, m in peaks if abs(transform(m, corners) - transform(matrix, corners)).max() > APART)
        warp = Warp(_to_frame(other) @ matrix @ np.linalg.inv(_to_frame(self.first)))
        return warp, height > AHEAD * max(rivals, default=np.inf)

    def _on_grid(self, shape: Shape) -> tuple[Grid, Array, Array]:
        if shape not in self._known:
            grid, planes = Grid(self.first.shape, shape), (self._detail, self.first.present.astype(np.float32))
            wanted, area = (grid.forward(plane, whole(plane.shape)).conj() for plane in planes)
            self._known[shape] = grid, wanted, area
        return self._known[shape]


def _to_frame(thumbnail: Thumbnail) -> Array:
    corner = np.array([span.start for span in thumbnail.region])
    return affine(thumbnail.factor * np.eye(2), target=(corner + 0.5) * thumbnail.factor - 0.5)


def _detail(thumbnail: Thumbnail) -> Array:
    """Band-passed, and of even contrast: the motion of the larger area wins, not that of the brightest thing."""
    grid, present = thumbnail.grid, thumbnail.present
    band, transfer = grid.gaussian(1) - grid.gaussian(4), thumbnail.transfer(grid)
    unshaken = band * transfer.conj() / (abs(transfer) + 0.05)  # or the ends of two trails would be matched
    detail = grid.inverse(thumbnail.grey.spectra(grid)[0], unshaken, grid.frame) * present
    energy = grid.filter_frame(detail**2, grid.gaussian(3)).clip(0)
    floor = 10 * float(thumbnail.grey.noise[0]) * grid.mean(band**2) + 1e-5 * float(energy.max())
    spectrum = grid.forward(detail / np.sqrt(energy + floor), grid.frame)
    # A straight line matches any parallel one. Its power is in few frequencies, so these are held down.
    found = power(spectrum)
    usual = band**2 * (grid.mean(found) / grid.mean(band**2)) + 1e-12
    return grid.inverse(spectrum, 1 / np.sqrt(1 + found / usual / 2), grid.frame) * present
