"""Match a shot to the reference: its motion, from coarse to fine, and then its exposure and sky."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product

import numpy as np
from scipy import ndimage

from vbdeblur.combine.faint import faint_shifts
from vbdeblur.combine.motion import MODELS, Alignment
from vbdeblur.combine.pair import CELL, CLEAR, Pair, Residuals, Template
from vbdeblur.combine.placed import Placed
from vbdeblur.combine.search import EVERY_TURN, SMALL_TURNS, UNTURNED, Search
from vbdeblur.combine.shot import Exposure, Observation, World, inside
from vbdeblur.combine.thumbnail import Thumbnail, shrunk
from vbdeblur.combine.tone import Tone, fit_tone
from vbdeblur.combine.warp import Warp, around, centres, footprint, middle, middle_of, translation
from vbdeblur.core.arrays import Array, Region, shape_of, whole
from vbdeblur.errors import DeblurError

THUMBNAIL = 170  # pixels on a side, at most
LEVEL_RATIO = 4
WINDOW, PARTS, WINDOWS = 96, 3, 5  # a finer level is compared in windows: their side, places on each axis, and number
DENSE = 1600**2  # the most pixels of a level that are all compared, as they are for a flow
FAINT, FAINT_SIDE = 60, 640  # a thumbnail with less `Template.detail` is matched jointly, in so many pixels a side
NEAR = 0.15  # of the diagonal
AGREEING = 0.45  # the share of the detail that must be alike
CHANCE = 3  # over the root of the number of cells with detail, the further share that a far match needs
ZOOM = 10  # world coordinates that differ in scale by more are taken to be wrong
_WCS_LOCK = threading.Lock()  # wcslib is not safe for threads


class Reference:
    """What the shots are matched to: the `first`, or a `source` in its view. Only its `window` counts."""

    def __init__(self, first: Exposure, window: Region, source: Observation | None = None) -> None:
        self.first, self.window, self.source = first, window, source or first
        self.factor = factor = math.ceil(math.sqrt(math.prod(shape_of(window))) / THUMBNAIL)
        self._whole = cache(lambda factor: self._template(factor, self._shrunk_window(factor)))
        self.coarsest = self._whole(factor)
        self.is_faint = self.coarsest.detail < FAINT
        self._search = Search(self.coarsest.thumbnail)
        self._levels = []
        while factor > 1 and not self.is_faint:
            factor = max(1, factor // LEVEL_RATIO)
            self._levels.append(self._windows(factor))

    def itself(self) -> Placed:
        """The first shot, where that is the reference."""
        tones, fingerprint = (Tone(),) * self.first.variances.size, _fingerprint(self._thumbnail(self.first, Warp()))
        return Placed(self.first, self.first.kernel, Warp(), tones, self.first.shape, fingerprint)

    def place(self, shot: Exposure, near: Warp, known: bool = False) -> Placed:
        """It is likely to be `near` that warp. If that is `known` to be about right, it is only refined."""
        thumbnail = self._thumbnail(shot, near)

        def pair(warp: Warp) -> Pair:
            return Pair(self.coarsest, lambda region: thumbnail, shot.shape, warp, shot.is_blind)

        for guess, certain in [(near, True)] if known else self._guesses(shot, thumbnail, near):
            warp, gain = guess, None
            if not self.is_faint:
                if not (found := self._settle(shot, pair, guess, certain)):
                    continue
                warp, gain = found
            last, pairs = pair(warp), zip(self.first.recordings, shot.recordings, strict=True)
            equal = np.repeat([a.camera.units.scale / b.camera.units.scale for a, b in pairs], shot.variances.shape[1])
            tones = tuple(fit_tone(last, channel, gain or own, own) for channel, own in enumerate(equal.tolist()))
            return Placed(shot, shot.kernel, warp, tones, self.first.shape, _fingerprint(thumbnail), last.unclipped)
        raise DeblurError("it could not be matched to the first shot")

    def faint_warps(self, shots: Sequence[Exposure]) -> list[Warp]:
        """World coordinates are believed, if they can be."""
        warps = [self._through_world(shot) for shot in shots]
        factor = math.ceil(self.factor * THUMBNAIL / FAINT_SIDE / 2)
        region = around(middle_of(self.window) / factor, FAINT_SIDE, self._shrunk_window(factor))
        others = [
            Thumbnail.quick(shot, factor, inside(region, shrunk(shot.shape, factor))).cropped(region)
            for shot, warp in zip(shots, warps, strict=True)
            if warp is None
        ]
        shifts = iter(faint_shifts(Thumbnail.of(self.source, factor, region), others) if others else np.zeros((0, 2)))
        return [warp or Warp(translation(factor * next(shifts))) for warp in warps]

    def _thumbnail(self, shot: Exposure, near: Warp) -> Thumbnail:
        """Of all the shot or, for a window, of as much again on each side of where that is likely to be."""
        shape = shrunk(shot.shape, self.factor)
        if self.window == whole(self.first.shape):
            return Thumbnail.quick(shot, self.factor, whole(shape))
        reach = max(shape_of(self.window))
        corners = near(np.array(list(product(*((span.start - reach, span.stop + reach) for span in self.window)))).T)
        return Thumbnail.quick(shot, self.factor, footprint(corners / self.factor, shape))

    def _guesses(self, shot: Exposure, thumbnail: Thumbnail, near: Warp) -> Iterator[tuple[Warp, bool]]:
        """The cheapest and likeliest first, with whether each is beyond doubt."""
        if warp := self._through_world(shot):
            yield warp, False
        linear = near.jacobian(middle(self.first.shape))
        turned = [linear] if abs(linear - np.eye(2)).max() > 0.02 and not near.world else []
        for maps in filter(None, (turned, UNTURNED)):
            if (found := self._search.best(thumbnail, maps))[1] or maps is turned:
                yield found
        yield self._search.best(thumbnail, SMALL_TURNS)
        yield Warp(near.matrix), False
        yield self._search.best(thumbnail, EVERY_TURN)

    def _through_world(self, shot: Exposure) -> Warp | None:
        if not (self.first.world and shot.world):
            return None
        warp = Warp(world=partial(_through_the_sky, self.first.world, shot.world))
        jacobian = warp.jacobian(middle(self.first.shape))
        return warp if np.isfinite(jacobian).all() and ZOOM**-2 < abs(np.linalg.det(jacobian)) < ZOOM**2 else None

    def _settle(
        self, shot: Exposure, pair: Callable[[Warp], Pair], warp: Warp, certain: bool
    ) -> tuple[Warp, float | None] | None:
        """Refine a guess, or reject it. With it comes the shot's contrast over the reference's."""
        shape, freedom = self.first.shape, MODELS[0]
        for _ in range(1 if certain else 2):  # again, with the kernel turned and the overlap known
            detail = Residuals(pair(warp))
            if not len(detail.energy):
                return None
            alignment = Alignment([detail], self.factor, warp, shape)
            freedom, warp = alignment.fit_homography(freedom), alignment.warp
        if not shot.is_blind:  # or unlike blurs would pass for local motion
            alignment.fit_flow()
        gain, correlation = detail.compare(alignment.moves)
        if not certain:
            corners = np.array([(0, 0), shape]).T
            is_far = np.hypot(*(warp(corners) - corners)).max() > NEAR * math.hypot(*shape) and not warp.world
            if not _agrees(detail, gain, correlation, is_far):
                return None
        for templates in self._levels:
            warp, factor = alignment.warp, templates[0].thumbnail.factor
            dense = max(factor, math.ceil(math.sqrt(math.prod(shape_of(self.window)) / DENSE)))
            for is_dense in (False, True)[bool(warp.flow) :]:
                if is_dense:
                    factor, templates = dense, [self._whole(dense)]
                read = partial(Thumbnail.quick, shot, factor)
                windows = [Residuals(Pair(each, read, shot.shape, warp, shot.is_blind)) for each in templates]
                alignment = Alignment(windows, factor, warp, shape)
                freedom = freedom if warp.flow else alignment.fit_homography(freedom)
                if not shot.is_blind:
                    alignment.fit_flow()
                if len(templates) == 1 or not alignment.warp.flow:  # a few windows only show that there is one
                    break
        return alignment.warp, gain

    def _shrunk_window(self, factor: int) -> Region:
        """It starts on a cell's corner."""
        sides = zip(self.window, shrunk(self.first.shape, factor), strict=True)
        return tuple(slice(s.start // factor // CELL * CELL, min(n, -(-s.stop // factor))) for s, n in sides)

    def _template(self, factor: int, region: Region) -> Template:
        return Template(Thumbnail.of(self.source, factor, region))

    def _windows(self, factor: int) -> list[Template]:
        """The most detailed window in each of the most detailed parts of the frame."""
        bounds, side = self._shrunk_window(factor), WINDOW + max(self.source.kernel.shape) // factor // 2
        if math.prod(shape_of(bounds)) <= (PARTS * (side + 16)) ** 2:
            return [self._whole(factor)]
        thumbnail = self.coarsest.thumbnail
        edges = (
            ndimage.gaussian_gradient_magnitude(thumbnail.grey.values[0], 1) * thumbnail.present * ~thumbnail.clipped
        )
        detail, lines = (
            ndimage.gaussian_filter(edges, side * factor / self.factor / 4, mode="constant"),
            centres(thumbnail.region, self.factor),
        )
        peaks = []
        for rows, columns in product(*(np.array_split(np.arange(n), min(n, PARTS)) for n in detail.shape)):
            row, column = np.unravel_index((part := detail[np.ix_(rows, columns)]).argmax(), part.shape)
            peaks.append((float(part.max()), lines[0][rows[row]], lines[1][columns[column]]))
        best = sorted(peaks, reverse=True)[:WINDOWS]
        return [self._template(factor, around(np.array(place) / factor, side, bounds, CELL)) for _, *place in best]


def _fingerprint(thumbnail: Thumbnail) -> int:
    return hash(thumbnail.values.tobytes())


def _through_the_sky(first: World, other: World, points: Array) -> Array:
    with _WCS_LOCK:
        return np.array(other.world_to_pixel(first.pixel_to_world(points[1], points[0]))[::-1])


def _agrees(detail: Residuals, gain: float | None, correlation: Array, is_far: bool) -> bool:
    """Whether the shot shows the reference's detail, where its noise allows. A far match has had many chances."""
    noise = max(detail.noises[0], detail.noises[1] / (gain or 1) ** 2)
    weights = detail.weights * (1 - CLEAR * noise / detail.energy).clip(0)
    if not weights.any():
        return False
    chance = is_far * CHANCE / math.sqrt(np.count_nonzero(weights))
    return bool(np.average(correlation > 0.7, weights=weights) > AGREEING + chance)
