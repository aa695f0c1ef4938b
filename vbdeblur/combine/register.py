"""Match a shot to the first: its motion, from coarse to fine, and then its exposure and sky."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy import ndimage

from vbdeblur.combine.layers import Placed
from vbdeblur.combine.motion import MODELS, refine
from vbdeblur.combine.search import EVERY_ANGLE, SMALL_ANGLES, search
from vbdeblur.combine.shot import Exposure, World
from vbdeblur.combine.sketch import Comparison, Pair, Sketch, gaussian, shrunk, sketch_under
from vbdeblur.combine.tone import Tone, fit_tone
from vbdeblur.combine.warp import Warp, middle
from vbdeblur.core.arrays import Array, Region, Shape
from vbdeblur.core.axes import describe_shape
from vbdeblur.errors import DeblurError

THUMBNAIL = 180  # pixels on a side, at most
LEVEL_RATIO = 4
WINDOW, PARTS, WINDOWS = 96, 3, 5  # a finer level is compared in windows: their side, places on each axis, and number
NEAR = 0.15  # of the diagonal
CLEAR = 4  # detail has this many times the energy of the noise
AGREEING = 0.45  # the share of the detail that must be alike
CHANCE = 25  # over the root of the detail's area, the further share that a far match needs
ZOOM = 10  # world coordinates that differ in scale by more are taken to be wrong
_WCS_LOCK = threading.Lock()  # wcslib is not safe for threads


class Reference:
    """The first shot, at each scale that the others are compared with it."""

    def __init__(self, shot: Exposure) -> None:
        self.shot = shot
        factor = math.ceil(math.sqrt(math.prod(shot.shape)) / THUMBNAIL)
        self.thumbnail = Sketch.of(shot, factor)
        self.is_blank = _agreement(Pair(self.thumbnail.grey(), self.thumbnail.grey())) is None
        self.levels = []
        while factor > 1:
            factor = max(1, factor // LEVEL_RATIO)
            self.levels.append([Sketch.of(shot, factor, region).grey() for region in self._windows(factor)])

    def itself(self) -> Placed:
        return Placed(self.shot, Warp(), [Tone()] * len(self.thumbnail.values), self.shot.shape, self.thumbnail.values)

    def place(self, shot: Exposure) -> Placed:
        if len({(len(each.planes), each.planes[0].part.channels) for each in (self.shot, shot)}) > 1:
            own, wanted = (describe_shape(each.image.shape) for each in (shot, self.shot))
            raise DeblurError(f"its channels or planes ({own}) are not those of the first shot ({wanted})")
        thumbnail = Sketch.of(shot, self.thumbnail.factor)
        for guess, certain in self._guesses(shot, thumbnail.grey()):
            if warp := self._settle(shot, thumbnail.grey(), guess, certain):
                pair = Pair(self.thumbnail, thumbnail.seen_from(warp, self.thumbnail.region))
                planes = zip(self.shot.planes, shot.planes, strict=True)
                equal = [a.units.scale / b.units.scale for a, b in planes for _ in range(a.part.channels)]
                tones = [fit_tone(pair, *channel) for channel in enumerate(equal)]
                return Placed(shot, warp, tones, self.shot.shape, thumbnail.values)
        raise DeblurError("it could not be matched to the first shot")

    def busiest(self, side: int) -> Region:
        """The square with the most detail."""
        detail, factor = self._detail(side / self.thumbnail.factor), self.thumbnail.factor
        return _around(_peak(detail, *map(np.arange, detail.shape)) * factor, side, self.shot.shape)

    def _detail(self, side: float) -> Array:
        edges = ndimage.gaussian_gradient_magnitude(self.thumbnail.values.mean(0), 1) * self.thumbnail.present
        return ndimage.gaussian_filter(edges * ~self.thumbnail.clipped, side / 4, mode="constant")

    def _guesses(self, shot: Exposure, thumbnail: Sketch) -> Iterator[tuple[Warp, bool]]:
        """The cheapest and likeliest first."""
        if self.shot.world and shot.world:
            warp = Warp(world=partial(_through_the_sky, self.shot.world, shot.world))
            if np.isfinite(jacobian := warp.jacobian(middle(self.shot.shape))).all() and (
                ZOOM**-2 < abs(np.linalg.det(jacobian)) < ZOOM**2
            ):
                yield warp, False
        first = self.thumbnail.grey()
        if self.is_blank:
            yield Warp(), False  # nothing to go by: the camera is taken to be still
        straight = search(first, thumbnail, [0.0])
        if straight[1]:
            yield straight
        yield search(first, thumbnail, SMALL_ANGLES)
        yield search(first, thumbnail, EVERY_ANGLE)

    def _settle(self, shot: Exposure, thumbnail: Sketch, warp: Warp, certain: bool) -> Warp | None:
        """Refine a guess, or reject it."""
        first, freedom = self.thumbnail.grey(), MODELS[0]
        pair = Pair(first, thumbnail.seen_from(warp, first.region))
        if pair.shared.mean() < 0.02:
            return None
        if not certain and _agreement(pair) is None:
            return warp if np.array_equal(warp.matrix, np.eye(3)) else None  # a search that found nothing is chance
        warp, freedom = refine([pair], warp, self.shot.shape, freedom)
        if not (certain and self.levels):  # again, with the kernel turned and the overlap known
            pair = Pair(first, thumbnail.seen_from(warp, first.region))
            warp, freedom = refine([pair], warp, self.shot.shape, freedom)
        corners = np.array([(0, 0), self.shot.shape]).T
        moved = np.hypot(*(warp(corners) - corners)).max() / math.hypot(*self.shot.shape)
        if not (certain or _agreement(pair, far=moved > NEAR and not warp.world)):
            return None
        for windows in self.levels:
            pairs = [Pair(window, sketch_under(shot, warp, window)) for window in windows]
            warp, freedom = refine(pairs, warp, self.shot.shape, freedom)
        return warp

    def _windows(self, factor: int) -> list[Region]:
        """The most detailed window in each of the most detailed parts of the frame."""
        shape = shrunk(self.shot.shape, factor)
        side = WINDOW + (0 if self.shot.kernel is None else max(self.shot.kernel.shape) // factor)
        if math.prod(shape) <= (PARTS * (side + 16)) ** 2:
            return [tuple(slice(0, n) for n in shape)]
        ratio = self.thumbnail.factor / factor
        detail = self._detail(side / ratio)
        cells = product(*(np.array_split(np.arange(n), min(n, PARTS)) for n in detail.shape))
        peaks = sorted((_peak(detail, *cell) for cell in cells), key=lambda peak: -detail[*peak.astype(int)])
        return [_around(peak * ratio, side, shape) for peak in peaks[:WINDOWS]]


def _peak(plane: Array, rows: Array, columns: Array) -> Array:
    row, column = np.unravel_index(plane[np.ix_(rows, columns)].argmax(), (len(rows), len(columns)))
    return np.array([rows[row], columns[column]]) + 0.5


def _around(centre: Array, side: int, shape: Shape) -> Region:
    starts = (max(0, min(int(at) - side // 2, n - side)) for at, n in zip(centre, shape, strict=True))
    return tuple(slice(start, min(start + side, n)) for start, n in zip(starts, shape, strict=True))


def _through_the_sky(first: World, other: World, points: Array) -> Array:
    with _WCS_LOCK:
        return np.array(other.world_to_pixel(first.pixel_to_world(points[1], points[0]))[::-1])


def _agreement(pair: Pair, far: bool = False) -> bool | None:
    """Whether the two show the same detail. None if neither has any. A `far` match is the best of many chances."""
    both = Comparison(pair, gaussian(pair.grid, 1) - gaussian(pair.grid, 4))
    least = min(filter(np.any, (both.detail(which, CLEAR) for which in (0, 1))), key=np.sum, default=None)
    if least is None:
        return None
    chance = far * CHANCE / np.sqrt(np.count_nonzero(least))
    return bool(np.average(both.correlation > 0.7, weights=least) > AGREEING + chance)
