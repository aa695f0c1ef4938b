"""The shots of one run: they are opened, ranked and placed as their turn comes, and some are left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from vbdeblur.combine.pattern import find_pattern
from vbdeblur.combine.placed import Placed
from vbdeblur.combine.register import Reference
from vbdeblur.combine.selection import RingSpectra, ranked, worth_keeping
from vbdeblur.combine.shot import SHARPEST_UNKNOWN, Exposure, Shot
from vbdeblur.combine.warp import Warp, around, middle_of
from vbdeblur.core.arrays import Array, Region, whole
from vbdeblur.core.axes import describe_shape
from vbdeblur.core.notices import Notice
from vbdeblur.core.settings import Keep, Settings
from vbdeblur.core.threads import thread_map
from vbdeblur.errors import DeblurError
from vbdeblur.model.sample import choose_sample

T = TypeVar("T")
GROUP = 10  # the most shots that are held, and merged, at once
BLANK = 0.02  # of the usual shot's contrast, in power: a first frame with less, as in a fade, can't give the view
NAMED = 5  # shots that were left out for one cause; any more are only counted
CROP_SIDE = 480  # pixels, in which shots are ranked and their kernels estimated
RANKED_AT_ONCE = 50  # between reports of progress


class Burst:
    """Without `kernels`, the shots' blurs are still to be estimated. One whose kernel is zero is not used."""

    def __init__(
        self, shots: Sequence[Shot], kernels: Sequence[Array] | None, settings: Settings, window: Region | None
    ) -> None:
        self.shots, self.kernels, self.settings = shots, kernels, settings
        self.left_out: dict[int, str] = {}
        self._originals: dict[int, int] = {}  # the number of the shot with each fingerprint
        self.view, self.first = 0, Exposure(shots[0], self._first_kernel(), settings)
        self.window = window or whole(self.first.shape)
        self.crop = self._busiest()
        self._opened = {0: self.first}

    def choose(self, keep: Keep | None, weighted: bool, progress: Callable[[float], None]) -> list[int]:
        """The shots to merge, sharpest first. `weighted` ones count by their own PSFs, so none does harm."""
        usable = [number for number in range(len(self.shots)) if not self.kernels or self.kernels[number].any()]
        if keep is None and (weighted or len(usable) <= GROUP):
            return usable
        spectra, found = RingSpectra(self.crop), dict[int, Array]()
        for start in range(0, len(usable), RANKED_AT_ONCE):
            found |= self.each(usable[start : start + RANKED_AT_ONCE], lambda number: spectra.of(self.open(number)))
            progress(start / len(usable))
        ratios = np.array(list(found.values()))
        order = ranked(ratios)
        chosen = np.array(list(found))[order[: keep.of(len(order)) if keep else worth_keeping(ratios[order])]].tolist()
        if ratios[0].sum() < BLANK * (np.median(ratios.sum(1)) - len(ratios[0])) and not self.first.world:
            other = self.open(min(chosen))
            if other.image.shape == self.first.image.shape:
                self.view, self.first = min(chosen), other
                self._opened, self.crop = {self.view: other}, self._busiest()
        return chosen

    def hold(self, numbers: Sequence[int]) -> None:
        """Keep these open, and learn from them what is fixed to the sensor."""
        self._opened |= self.each(sorted(numbers), self.open)
        alike = [shot for shot in self._opened.values() if shot.patterns is self.first.patterns]
        if len(alike) > 1:
            self.first.patterns[:] = [
                find_pattern([shot.parts[n] for shot in alike], SHARPEST_UNKNOWN, self.settings.keep_hot_pixels)
                for n in range(len(self.first.parts))
            ]

    def release(self) -> None:
        self._opened = {self.view: self.first}

    def open(self, number: int) -> Exposure:
        kernel = self.kernels[number] if self.kernels else None
        shot = self._opened.get(number) or Exposure(self.shots[number], kernel, self.settings, self.first)
        if shot.variances.shape != self.first.variances.shape:
            own, wanted = (describe_shape(each.image.shape) for each in (shot, self.first))
            raise DeblurError(f"its channels or planes ({own}) are not those of the first shot ({wanted})")
        return shot

    def each(self, numbers: Sequence[int], task: Callable[[int], T]) -> dict[int, T]:
        """On all cores. A shot for which it fails is left out."""

        def attempt(number: int) -> tuple[int, T] | None:
            try:
                return number, task(number)
            except DeblurError as error:
                self.left_out[number] = str(error)
                return None

        return dict(filter(None, thread_map(attempt, [number for number in numbers if number not in self.left_out])))

    def place(
        self, numbers: Sequence[int], reference: Reference, near: Warp, then: Callable[[Placed], Placed] | None = None
    ) -> dict[int, Placed]:
        """A repeated frame is left out: it has the same noise, so it would make the variance too small."""
        shots, warps = self.each(numbers, self.open), {}
        is_own = self.view in shots and reference.source is self.first
        others = {number: shot for number, shot in shots.items() if not (is_own and number == self.view)}
        if reference.is_faint:
            warps = dict(zip(others, reference.faint_warps(list(others.values())), strict=True))

        def place(number: int) -> Placed:
            if number not in others:
                return reference.itself()
            placed = reference.place(shots[number], warps.get(number, near), number in warps)
            return then(placed) if then else placed

        placed = self.each(list(shots), place)
        for number in list(placed):
            if (original := self._originals.setdefault(placed[number].fingerprint, number)) != number:
                self.left_out[number] = f"it is a copy of {self.shots[original].name}"
                del placed[number]
        return placed

    def notices(self) -> list[Notice]:
        causes = [f"{self.shots[number].name}: {cause}" for number, cause in sorted(self.left_out.items())]
        sentences = [f"A shot was left out, {cause}." for cause in causes[: NAMED + (len(causes) == NAMED + 1)]]
        if more := len(causes) - len(sentences):
            sentences.append(f"{more} more of the {len(self.shots)} shots were left out, such as {causes[-1]}.")
        return [Notice("shot-left-out", sentence) for sentence in sentences]

    def _first_kernel(self) -> Array | None:
        """A first shot that is not used still gives the view, under any other's kernel."""
        if self.kernels is None:
            return None
        if (kernel := next(filter(np.any, self.kernels), None)) is None:
            raise DeblurError("no shot has a PSF")
        return kernel

    def _busiest(self) -> Region:
        """In the window, at most about `CROP_SIDE` square."""
        if self.window != whole(self.first.shape):
            return around(middle_of(self.window), CROP_SIDE, self.window)
        return choose_sample(self.first.parts[len(self.first.parts) // 2], (CROP_SIDE // 2,) * 2)[0].region
